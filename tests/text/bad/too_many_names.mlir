// invalid 3:10: negate: its count of results is 1, but the names are for 2
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0:2 = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
