// gives (f32[1,1], s32[1,1]) constant(({{-1}}, {{2}}))
// As XLA converts HLO: it keeps layouts as attributes, and falls back on MHLO where StableHLO has no op.
func.func @main() -> tuple<tensor<1x1xf32>, tensor<1x1xi32>> {
  %x = stablehlo.constant dense<[[0.0], [9.0], [-9.0]]> : tensor<3x1xf32>
  %0 = stablehlo.transpose %x, dims = [1, 0] {result_layout = dense<[0, 1]> : tensor<2xindex>, xla_shape = "f32[1,3]{0,1}"} : (tensor<3x1xf32>) -> tensor<1x3xf32>
  %1 = mhlo.copy %0 : tensor<1x3xf32>
  %e = stablehlo.custom_call @mhlo.erf(%1) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (tensor<1x3xf32>) -> tensor<1x3xf32>
  %top:2 = stablehlo.custom_call @mhlo.topk(%e) {mhlo.attributes = {k = 3 : i64, largest = true}} : (tensor<1x3xf32>) -> (tensor<1x3xf32>, tensor<1x3xi32>)
  %three = stablehlo.constant dense<3> : tensor<i32>
  %2 = stablehlo.set_dimension_size %top#0, %three, dim = 1 : (tensor<1x3xf32>, tensor<i32>) -> tensor<1x3xf32>
  %values, %indices = mhlo.topk(%2, k = 1, largest = false) : tensor<1x3xf32> -> (tensor<1x1xf32>, tensor<1x1xi32>)
  %3 = stablehlo.tuple %values, %indices {xla_shape = "(f32[1,1]{1,0}, s32[1,1]{1,0})"} : tuple<tensor<1x1xf32>, tensor<1x1xi32>>
  return %3 : tuple<tensor<1x1xf32>, tensor<1x1xi32>>
}
