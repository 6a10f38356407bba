// invalid 3:8: reverse: attribute 'dimensions' is missing
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.reverse %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
