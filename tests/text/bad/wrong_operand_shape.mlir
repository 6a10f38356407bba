// invalid 3:8: convert: operand 0 is declared as f16[2], but is f32[2]
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.convert %x : (tensor<2xf16>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
