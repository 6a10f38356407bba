// unsupported 2:22: type 'stablehlo.token' is not supported
func.func @main(%0: !stablehlo.token) {
  return %0 : tensor<2xf32>
}
