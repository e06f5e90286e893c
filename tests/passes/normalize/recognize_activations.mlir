// RUN: partita-opt %s --partita-recognize-activations | FileCheck %s

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
  // CHECK-NEXT: %[[SILU:.*]] = partita.elementwise silu "a->a"(%[[X]]) {partita.name = "silu"}
  %gate = partita.elementwise sigmoid "a->a"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %silu = partita.elementwise mul "a,a->a"(%gate, %x) {partita.name = "silu"}
      : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>

  // CHECK-NEXT: partita.elementwise gelu "a->a"(%[[SILU]]) {partita.name = "gelu"}
  // CHECK-NEXT: partita.output
  %root = partita.constant {value = dense<1.41421356> : tensor<f32>} : tensor<f32>
  %one = partita.constant {value = dense<1.0> : tensor<f32>} : tensor<f32>
  %half = partita.constant {value = dense<0.5> : tensor<f32>} : tensor<f32>
  %scaled = partita.elementwise div "a,->a"(%silu, %root)
      : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %erf = partita.elementwise erf "a->a"(%scaled) : (tensor<4xf32>) -> tensor<4xf32>
  %raised = partita.elementwise add "a,->a"(%erf, %one)
      : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %twice = partita.elementwise mul "a,a->a"(%silu, %raised)
      : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %gelu = partita.elementwise mul "a,->a"(%twice, %half) {partita.name = "gelu"}
      : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  partita.output "gelu" = %gelu {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
  return
}
