// Five rows in two chunks. Each chunk's gradient follows its loss, before the other's logits exist.
// RUN: partita-opt %s --partita-attach-loss='loss=cross-entropy' --partita-normalize \
// RUN:   --partita-plan -o %t.planned.mlir
// RUN: partita-opt %t.planned.mlir --mlir-print-local-scope \
// RUN:   --partita-train='loss=cross-entropy optimizer=sgd loss-chunks=2' \
// RUN:   | FileCheck %s --implicit-check-not='tensor<5x7x'

// CHECK-DAG:  %[[FIRST:.*]] = partita.slice {{.*}} start = 0 {{.*}} -> tensor<2x4xf32>
// CHECK-DAG:  %[[SECOND:.*]] = partita.slice {{.*}} start = 2 {{.*}} -> tensor<3x4xf32>

// CHECK:      %[[LOGITS:.*]] = partita.dot "ab,bc->ac"(%[[SECOND]],
// CHECK-SAME:   held = #partita.layout<[3, 7]>, partita.loss_chunk = 1
// CHECK:      %[[LOSSES1:.*]] = partita.cross_entropy "ab,a->a"(%[[LOGITS]],
// CHECK:      %[[PART1:.*]] = partita.dot {{.*}} %[[SECOND]]) {{.*}} "head/gradient"

// CHECK-NEXT: %[[LOGITS:.*]] = partita.dot "ab,bc->ac"(%[[FIRST]],
// CHECK-SAME:   held = #partita.layout<[2, 7]>, partita.loss_chunk = 0
// CHECK:      %[[LOSSES0:.*]] = partita.cross_entropy "ab,a->a"(%[[LOGITS]],
// CHECK:      %[[PART0:.*]] = partita.dot {{.*}} %[[FIRST]]) {{.*}} "head/gradient"
// CHECK-NEXT: partita.add_parts(%[[PART1]], %[[PART0]])

// CHECK-NOT:  partita.dot
// CHECK:      partita.concat "b,c->a"(%[[LOSSES0]], %[[LOSSES1]])
// CHECK-NOT:  partita.dot

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 5, 4>} : tensor<5x4xf32>
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 4, 7>} : tensor<4x7xf32>
  %y = partita.dot "ab,bc->ac"(%x, %w) {partita.name = "head"}
      : (tensor<5x4xf32>, tensor<4x7xf32>) -> tensor<5x7xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 5, 7>} : tensor<5x7xf32>
  return
}
