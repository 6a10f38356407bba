// unsupported 2:30: type 'f8E5M2' is not supported
func.func @main(%0: tensor<2xf8E5M2>) {
  return %0 : tensor<2xf32>
}
