// RUN: partita-opt %s --partita-decompose-attention | FileCheck %s
// RUN: sed 's/scale = 0.5/&, partita.shard = "((1,1),(1,1),(1,1))"/' %s \
// RUN:   | not partita-opt --partita-decompose-attention 2>&1 | FileCheck %s --check-prefix=PINNED
// PINNED: error: heads is pinned, so it cannot be taken apart

func.func @step() {
  %q = partita.input "q" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %k = partita.input "k" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %v = partita.input "v" {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>

  // CHECK-NOT: partita.attention
  // CHECK:     partita.dot "ab,cb->ac"(%0, %1) {partita.name = "heads/dot"}
  // CHECK:     partita.elementwise exp {{.*}} {partita.name = "heads/exp"}
  // CHECK:     partita.dot {{.*}}, %2) {partita.name = "heads/dot"}
  // CHECK-NOT: partita.attention
  %y = partita.attention "ab,cb,cd->ad"(%q, %k, %v) {axes = "a", scale = 0.5, partita.name = "heads"}
      : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  return
}
