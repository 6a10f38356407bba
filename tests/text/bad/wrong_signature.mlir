// invalid 2:12: result 0 is declared as f64[2], but is f32[2]
func.func @main(%0: tensor<2xf32>) -> tensor<2xf64> {
  return %0 : tensor<2xf32>
}
