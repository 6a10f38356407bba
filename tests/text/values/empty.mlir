// gives f32[0] constant({})
func.func @main() -> tensor<0xf32> {
  %0 = stablehlo.constant dense<"0x"> : tensor<100000000000x0xf32>
  %1 = stablehlo.reshape %0 : (tensor<100000000000x0xf32>) -> tensor<0xf32>
  return %1 : tensor<0xf32>
}
