// gives (s32[4], s32[4], s32[2], s32[4], s32[], s32[1,3,1]) constant(({4, 3, 2, 1}, {3, 4, 5, 6}, {4, 3}, {6, 1, 8, 2}, 30, {{{3}, {5}, {2}}}))
"builtin.module"() <{sym_name = "generic"}> ({
  "sdy.mesh"() <{mesh = #sdy.mesh<["x"=1]>, sym_name = "mesh"}> : () -> ()
  "func.func"() ({
  ^bb0(%arg0: tensor<4xi32>):
    %0 = "stablehlo.dot_general"(%arg0, %arg0) {dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0]>, precision_config = [#stablehlo<precision DEFAULT>, #stablehlo<precision DEFAULT>]} : (tensor<4xi32>, tensor<4xi32>) -> tensor<i32>
    "func.return"(%0) : (tensor<i32>) -> ()
  }) {function_type = (tensor<4xi32>) -> tensor<i32>, sym_name = "norm", sym_visibility = "private"} : () -> ()
  "func.func"() <{function_type = () -> (tensor<4xi32>, tensor<4xi32>, tensor<2xi32>, tensor<4xi32>, tensor<i32>, tensor<1x3x1xi32>), sym_name = "the_only_public_one"}> ({
    %0 = "stablehlo.constant"() <{value = dense<[3, 1, 4, 2]> : tensor<4xi32>}> : () -> tensor<4xi32>
    %zero = "stablehlo.constant"() <{value = dense<0> : tensor<i32>}> : () -> tensor<i32>
    %1 = "stablehlo.sort"(%0) <{dimension = -1 : i64, is_stable = true}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = "stablehlo.compare"(%a, %b) <{compare_type = #stablehlo<comparison_type SIGNED>, comparison_direction = #stablehlo<comparison_direction GT>}> : (tensor<i32>, tensor<i32>) -> tensor<i1>
      "stablehlo.return"(%c) : (tensor<i1>) -> ()
    }) : (tensor<4xi32>) -> tensor<4xi32>
    %2 = "stablehlo.reduce_window"(%0, %zero) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = "stablehlo.add"(%a, %b) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      %d = "stablehlo.maximum"(%c, %zero) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%d) : (tensor<i32>) -> ()
    }) {padding = dense<[[1, 0]]> : tensor<1x2xi64>, window_dimensions = dense<2> : tensor<1xi64>} : (tensor<4xi32>, tensor<i32>) -> tensor<4xi32>
    %at = "stablehlo.constant"() <{value = dense<[[2, 0]]> : tensor<1x2xi32>}> : () -> tensor<1x2xi32>
    %3 = "stablehlo.gather"(%0, %at) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0]>, indices_are_sorted = false, slice_sizes = array<i64: 1>}> : (tensor<4xi32>, tensor<1x2xi32>) -> tensor<2xi32>
    %4 = "stablehlo.scatter"(%0, %at, %3) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0]>, unique_indices = true}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = "stablehlo.add"(%a, %b) : (tensor<i32>, tensor<i32>) -> tensor<i32>
      "stablehlo.return"(%c) : (tensor<i32>) -> ()
    }) : (tensor<4xi32>, tensor<1x2xi32>, tensor<2xi32>) -> tensor<4xi32>
    %5 = "func.call"(%0) <{callee = @norm}> : (tensor<4xi32>) -> tensor<i32>
    %line = "stablehlo.broadcast_in_dim"(%0) <{broadcast_dimensions = array<i64: 1>}> : (tensor<4xi32>) -> tensor<1x4x1xi32>
    %w = "stablehlo.constant"() <{value = dense<1> : tensor<2x1x1xi32>}> : () -> tensor<2x1x1xi32>
    %6 = "stablehlo.convolution"(%line, %w) <{batch_group_count = 1 : i64, dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, feature_group_count = 1 : i64, padding = dense<1> : tensor<1x2xi64>, window_reversal = array<i1: false>, window_strides = array<i64: 2>}> : (tensor<1x4x1xi32>, tensor<2x1x1xi32>) -> tensor<1x3x1xi32>
    "func.return"(%1, %2, %3, %4, %5, %6) : (tensor<4xi32>, tensor<4xi32>, tensor<2xi32>, tensor<4xi32>, tensor<i32>, tensor<1x3x1xi32>) -> ()
  }) : () -> ()
}) {mhlo.num_replicas = 1 : i32} : () -> ()
