// invalid 3:27: constant: expected 8 bytes for f32[2], given 5
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.constant dense<"0x0000803F00"> : tensor<2xf32>
  return %0 : tensor<2xf32>
}
