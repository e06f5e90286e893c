// RUN: partita-opt %s --partita-cut | FileCheck %s

// CHECK:      partita.piece "forward" 0
// CHECK-NEXT: partita.elementwise abs
// CHECK-NEXT: %[[FIRST:.*]] = partita.elementwise add
// CHECK-NEXT: %[[SENT:.*]] = partita.send %[[FIRST]]
// CHECK-NEXT: partita.piece "forward" 1
// CHECK-NEXT: %[[RECEIVED:.*]] = partita.receive %[[SENT]]
// CHECK-NEXT: %[[AGAIN:.*]] = partita.elementwise abs
// CHECK-NEXT: partita.elementwise mul "a,a->a"(%[[RECEIVED]], %[[AGAIN]])
// CHECK-NEXT: partita.output

module attributes {partita.pipeline = array<i64: 2, 1, 1>} {
  func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
    // An op without a chunk is computed by each chunk that reads it.
    %table = partita.elementwise abs "a->a"(%x) : (tensor<4xf32>) -> tensor<4xf32>
    %first = partita.elementwise add "a,a->a"(%x, %table) {partita.chunk = 0}
        : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    %y = partita.elementwise mul "a,a->a"(%first, %table) {partita.chunk = 1}
        : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
    partita.output "y" = %y {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
    return
  }
}
