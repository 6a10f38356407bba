// invalid 3:8: negate: expected the result to be f32[2], given f32[3]
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x : tensor<3xf32>
  return %0 : tensor<2xf32>
}
