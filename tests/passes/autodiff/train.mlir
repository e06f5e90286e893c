// Data parallelism: the weight's gradient is a partial sum, and the update is one assignment.
// RUN: partita-opt %s --partita-attach-loss --partita-normalize -o %t.planned.mlir \
// RUN:   --partita-plan='devices=2 mode=data-parallel'
// RUN: partita-opt %t.planned.mlir --partita-train='optimizer=sgd' -o %t.step.mlir
// RUN: partita-opt %t.step.mlir --partita-partition --mlir-print-local-scope | FileCheck %s

// CHECK:      partita.output "loss"
// CHECK:      partita.dot {{.*}} "dense/gradient"{{.*}} sum {0}>>
// CHECK:      partita.all_reduce {{.*}} -> tensor<3x2xf32
// CHECK-NOT:  partita.dot
// CHECK:      partita.output "partita.grad_norm"
// CHECK:      partita.assign{{.*}} "w/update"

// RUN: not partita-opt %s --partita-train 2>&1 | FileCheck %s --check-prefix=NONE
// NONE: error: the graph has no loss
// RUN: not partita-opt %t.planned.mlir --partita-train='loss=causal-lm' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OTHER
// OTHER: error: the graph's loss is not causal-lm

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 3, 2>} : tensor<3x2xf32>
  %y = partita.dot "ab,bc->ac"(%x, %w) {partita.name = "dense"}
      : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  return
}
