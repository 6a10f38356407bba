// invalid 3:42: constant: expected two hexadecimal digits
func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.constant dense<"0x0000803G"> : tensor<2xf32>
  return %0 : tensor<2xf32>
}
