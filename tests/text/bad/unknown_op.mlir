// invalid 3:8: unknown op 'stablehlo.negat'
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.negat %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
