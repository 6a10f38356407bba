// invalid 2:1: expected a function @main, or just one public function
func.func @f(%0: tensor<2xf32>) -> tensor<2xf32> {
  return %0 : tensor<2xf32>
}
func.func @g(%0: tensor<2xf32>) -> tensor<2xf32> {
  return %0 : tensor<2xf32>
}
