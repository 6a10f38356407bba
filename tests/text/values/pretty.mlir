// gives (f32[2], s32[2], f32[2], f32[2,2], f32[2,1], f32[2,3], f32[2,2], f32[1,2,1]) constant(({5, 6}, {1, 2}, {9, 12}, {{35, 32}, {32, 56}}, {{5}, {6}}, {{0, 1, 3}, {0, 4, 6}}, {{81, 144}, {81, 144}}, {{{7}, {13}}}))
#loc1 = loc("x")
module @jit_f attributes {mhlo.num_partitions = 1 : i32} {
  sdy.mesh @mesh = <["x"=1]> {stablehlo.mesh = {axes = [{name = "x", size = 1 : i64}]}} loc(#loc)
  func.func private @square(%arg0: tensor<2xf32> {mhlo.sharding = "{replicated}"} loc("a)b"(#loc1))) -> tensor<2xf32> attributes {no_inline} {
    %0 = chlo.square %arg0 : tensor<2xf32> -> tensor<2xf32> loc(#loc1)
    return %0 : tensor<2xf32> loc(#loc)
  } loc(#loc)
  func.func private @nothing() {
    return loc(#loc)
  }
  func.func public @main() -> (tensor<2xf32> {jax.result_info = "result[0]"}, tensor<2xi32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x1xf32>, tensor<2x3xf32>, tensor<2x2xf32>, tensor<1x2x1xf32>) {
    %x = stablehlo.constant dense<[[1.0, 5.0, 3.0], [4.0, 2.0, 6.0]]> : tensor<2x3xf32>
    %zero = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    call @nothing() : () -> ()
    %at = stablehlo.iota dim = 1 : tensor<2x3xi32>
    %0:2 = stablehlo.reduce(%x init: %zero), (%at init: %c) across dimensions = [1] : (tensor<2x3xf32>, tensor<2x3xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
     reducer(%a: tensor<f32> loc(unknown), %b: tensor<f32>) (%i: tensor<i32>, %j: tensor<i32>)  {
      %first = stablehlo.compare GT, %a, %b, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %most = stablehlo.select %first, %a, %b : tensor<i1>, tensor<f32>
      %place = stablehlo.select %first, %i, %j : (tensor<i1>, tensor<i32>, tensor<i32>) -> tensor<i32>
      stablehlo.return %most, %place : tensor<f32>, tensor<i32>
    } loc(callsite(#loc1 at #loc))
    %1 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x3xf32>, tensor<f32>) -> tensor<2xf32>
    %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
    %2 = stablehlo.dot %x, %t, precision = [DEFAULT, DEFAULT] : (tensor<2x3xf32>, tensor<3x2xf32>) -> tensor<2x2xf32>
    %values, %indices = chlo.top_k(%x, k = 1) : tensor<2x3xf32> -> (tensor<2x1xf32>, tensor<2x1xi32>)
    %ends = stablehlo.slice %x [0:2, 0:3:2] : (tensor<2x3xf32>) -> tensor<2x2xf32>
    %3 = stablehlo.pad %ends, %zero, low = [0, 1], high = [0, 0], interior = [0, 0] : (tensor<2x2xf32>, tensor<f32>) -> tensor<2x3xf32>
    %pair = stablehlo.tuple %3, %1 : tuple<tensor<2x3xf32>, tensor<2xf32>>
    %second = stablehlo.get_tuple_element %pair[1] : (tuple<tensor<2x3xf32>, tensor<2xf32>>) -> tensor<2xf32>
    %squares = stablehlo.composite "my.square" %second {composite_attributes = {k = 2.0 : f64}, decomposition = @square} : (tensor<2xf32>) -> tensor<2xf32>
    %held:2 = stablehlo.optimization_barrier %squares, %zero : tensor<2xf32>, tensor<f32>
    %placed = sdy.sharding_constraint %held#0 <@mesh, [{"x"}]> : tensor<2xf32>
    %4 = stablehlo.broadcast %placed, sizes = [2] : (tensor<2xf32>) -> tensor<2x2xf32>
    %line = stablehlo.reshape %x : (tensor<2x3xf32>) -> tensor<1x6x1xf32>
    %w = stablehlo.constant dense<[[[1.0]], [[2.0]]]> : tensor<2x1x1xf32>
    %5 = stablehlo.convolution(%line, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [1], pad = [[0, -3]], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x6x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x1xf32>
    return %0#0, %0#1, %1, %2, %values, %3, %4, %5 : tensor<2xf32>, tensor<2xi32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2x1xf32>, tensor<2x3xf32>, tensor<2x2xf32>, tensor<1x2x1xf32>
  }
} loc(#loc)
#loc = loc(unknown)
