// invalid 3:25: negate: %x has no result 1
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negate %x#1 : tensor<2xf32>
  return %0 : tensor<2xf32>
}
