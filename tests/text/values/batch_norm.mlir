// gives f32[2,2] constant({{9, 11}, {-2, 2}})
func.func @main() -> tensor<2x2xf32> {
  %x = stablehlo.constant dense<[[1.0, 3.0], [4.0, 6.0]]> : tensor<2x2xf32>
  %scale = stablehlo.constant dense<[2.0, 4.0]> : tensor<2xf32>
  %offset = stablehlo.constant dense<[10.0, 0.0]> : tensor<2xf32>
  %y, %mean, %variance = "stablehlo.batch_norm_training"(%x, %scale, %offset) <{epsilon = 3.000000e+00 : f32, feature_index = 0 : i64}> : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  return %y : tensor<2x2xf32>
}
