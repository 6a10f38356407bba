// unsupported 3:8: op 'chlo.zeta' is not supported
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = chlo.zeta %x, %x : tensor<2xf32>, tensor<2xf32> -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
