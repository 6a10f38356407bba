// gives (f32[2], f32[3], f16[2], pred[3], pred[9], pred[2], u8[2,2], s16[2], f64[0], bf16[2]) constant(({1, -2}, {1, 1, 1}, {nan, -inf}, {true, false, true}, {true, false, true, false, false, false, false, false, true}, {true, true}, {{1, 2}, {3, 255}}, {-7, -7}, {}, {0.25, 0.25}))
func.func @main() -> (tensor<2xf32>, tensor<3xf32>, tensor<2xf16>, tensor<3xi1>, tensor<9xi1>, tensor<2xi1>, tensor<2x2xui8>, tensor<2xi16>, tensor<0xf64>, tensor<2xbf16>) {
  %hex = stablehlo.constant dense<"0x0000803F000000C0"> : tensor<2xf32>
  %hex_splat = stablehlo.constant dense<"0x0000803F"> : tensor<3xf32>
  %bits = stablehlo.constant dense<[0x7E00, 0xFC00]> : tensor<2xf16>
  %bytes = stablehlo.constant dense<"0x010001"> : tensor<3xi1>
  %packed = stablehlo.constant dense<"0x0501"> : tensor<9xi1>
  %true = stablehlo.constant dense<true> : tensor<2xi1>
  %nested = "stablehlo.constant"() <{value = dense<[[1, 2], [3, 255]]> : tensor<2x2xui8>}> : () -> tensor<2x2xui8>
  %splat = stablehlo.constant {mhlo.sharding = "{replicated}"} dense<-7> : tensor<2xi16>
  %empty = stablehlo.constant dense<> : tensor<0xf64>
  %quarter = chlo.constant dense<2.500000e-01> : tensor<2xbf16>
  return %hex, %hex_splat, %bits, %bytes, %packed, %true, %nested, %splat, %empty, %quarter : tensor<2xf32>, tensor<3xf32>, tensor<2xf16>, tensor<3xi1>, tensor<9xi1>, tensor<2xi1>, tensor<2x2xui8>, tensor<2xi16>, tensor<0xf64>, tensor<2xbf16>
}
