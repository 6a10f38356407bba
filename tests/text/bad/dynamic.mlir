// unsupported 2:28: dynamic shapes are not supported: export with fixed sizes
func.func @main(%0: tensor<?x2xf32>) {
  return %0 : tensor<2xf32>
}
