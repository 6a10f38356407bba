// gives (s32[], s32[], s32[]) constant((4, 40, 7))
// The loop adds `step` in even rounds and multiplies by `factor` in odd ones: 1, 4, 8, 11, 22. Then 22 + 18.
module @captures {
  func.func public @main() -> (tensor<i32>, tensor<i32>, tensor<i32>) {
    %rounds = stablehlo.constant dense<4> : tensor<i32>
    %step = stablehlo.constant dense<3> : tensor<i32>
    %factor = stablehlo.constant dense<2> : tensor<i32>
    %0:3 = call @"the loop"(%rounds, %step, %factor) : (tensor<i32>, tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<i32>)
    return %0#0, %0#1, %0#2 : tensor<i32>, tensor<i32>, tensor<i32>
  }
  func.func private @"the loop"(%rounds: tensor<i32>, %step: tensor<i32>, %factor: tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<i32>) {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %0:2 = stablehlo.while(%i = %zero, %x = %one) : tensor<i32>, tensor<i32>
    cond {
      %1 = stablehlo.compare LT, %i, %rounds, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %odd = stablehlo.and %i, %one : tensor<i32>
      %1 = "stablehlo.case"(%odd) ({
        %2 = stablehlo.add %x, %step : tensor<i32>
        stablehlo.return %2 : tensor<i32>
      }, {
        %2 = stablehlo.multiply %factor, %x : tensor<i32>
        stablehlo.return %2 : tensor<i32>
      }) : (tensor<i32>) -> tensor<i32>
      %next = stablehlo.add %i, %one : tensor<i32>
      stablehlo.return %next, %1 : tensor<i32>, tensor<i32>
    }
    %more = stablehlo.compare GT, %0#1, %rounds : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %sum, %other = "stablehlo.if"(%more) ({
      %1 = stablehlo.subtract %0#1, %rounds : tensor<i32>
      %2 = stablehlo.add %0#1, %1 : tensor<i32>
      %3 = stablehlo.add %rounds, %step : tensor<i32>
      stablehlo.return %2, %3 : tensor<i32>, tensor<i32>
    }, {
      stablehlo.return %zero, %zero : tensor<i32>, tensor<i32>
    }) : (tensor<i1>) -> (tensor<i32>, tensor<i32>)
    return %0#0, %sum, %other : tensor<i32>, tensor<i32>, tensor<i32>
  }
}
