// unsupported 2:30: type 'complex' is not supported
func.func @main(%0: tensor<2xcomplex<f32>>) {
  return %0 : tensor<2xf32>
}
