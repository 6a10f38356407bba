// unsupported 3:8: reduce: its body uses a value from outside, and only constants are supported there
func.func @main(%x: tensor<2xf32>, %y: tensor<f32>) -> tensor<2xf32> {
  %0 = stablehlo.reduce(%x init: %y) across dimensions = [] : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %y : tensor<f32>
  }
  return %0 : tensor<2xf32>
}
