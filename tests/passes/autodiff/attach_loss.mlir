// RUN: partita-opt %s --partita-attach-loss='loss=cross-entropy freeze=b*' | FileCheck %s
// RUN: not partita-opt %s --partita-attach-loss='loss-output=z' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ABSENT
// ABSENT: error: --loss-output z: the model has no such output; it has y, other

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  // CHECK:      partita.parameter "w" {file_type = "f32", role = "parameter"
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 3, 5>} : tensor<3x5xf32>
  // CHECK-NEXT: partita.parameter "bias" {file_type = "f32", shape
  %bias = partita.parameter "bias" {file_type = "f32", shape = array<i64: 5>} : tensor<5xf32>
  %h = partita.dot "ab,bc->ac"(%x, %w) : (tensor<4x3xf32>, tensor<3x5xf32>) -> tensor<4x5xf32>
  // CHECK:      %[[Y:.*]] = partita.elementwise add
  %y = partita.elementwise add "ab,b->ab"(%h, %bias)
      : (tensor<4x5xf32>, tensor<5xf32>) -> tensor<4x5xf32>
  %other = partita.elementwise relu "ab->ab"(%h) : (tensor<4x5xf32>) -> tensor<4x5xf32>

  // CHECK-NEXT: %[[LABELS:.*]] = partita.input "labels" {{.*}} : tensor<4xi64>
  // CHECK-NEXT: %[[LOSSES:.*]] = partita.cross_entropy "ab,a->a"(%[[Y]], %[[LABELS]])
  // CHECK-NEXT: partita.output "partita.losses" = %[[LOSSES]]
  // CHECK-NEXT: return
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 5>} : tensor<4x5xf32>
  partita.output "other" = %other {file_type = "f32", shape = array<i64: 4, 5>} : tensor<4x5xf32>
  return
}
