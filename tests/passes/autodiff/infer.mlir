// RUN: partita-opt %s --partita-infer | FileCheck %s
// RUN: partita-opt %s --partita-infer | not partita-opt --partita-infer 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE
// TWICE: error: the graph already loops over microbatches

module attributes {partita.pipeline = array<i64: 1, 1, 3>} {
  func.func @step() {
    // The graph of one microbatch runs three times, on its rows of the whole batch.
    // CHECK:      %[[TURN:.*]] = partita.microbatch 3
    // CHECK-NEXT: %[[ALL:.*]] = partita.input "x" {{.*}} array<i64: 6, 5>} : tensor<3x2x5xf32>
    // CHECK-NEXT: %[[ROWS:.*]] = partita.gather "abc,->bc"(%[[ALL]], %[[TURN]])
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 5>} : tensor<2x5xf32>
    // CHECK-NEXT: %[[Y:.*]] = partita.elementwise relu "ab->ab"(%[[ROWS]])
    %y = partita.elementwise relu "ab->ab"(%x) : (tensor<2x5xf32>) -> tensor<2x5xf32>
    // CHECK-NEXT: %[[STACK:.*]] = partita.stack %[[Y]]
    // CHECK-NEXT: partita.end_microbatches
    // CHECK-NEXT: partita.output "y" = %[[STACK]] {{.*}} array<i64: 6, 5>}
    partita.output "y" = %y {file_type = "f32", shape = array<i64: 2, 5>} : tensor<2x5xf32>
    return
  }
}
