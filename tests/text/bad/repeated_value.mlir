// invalid 3:3: negate: %x is defined twice
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %x = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
