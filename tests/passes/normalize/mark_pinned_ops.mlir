// RUN: partita-opt %s --partita-mark-pinned-ops | FileCheck %s

// The pinned op is not merged with its equal.
// RUN: partita-opt %s --partita-mark-pinned-ops --partita-simplify | FileCheck %s --check-prefix=KEPT
// KEPT-COUNT-2: relu

module attributes {partita.pins = ["again=((2,),)"]} {
  func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
    // CHECK:      relu {{.*}} {partita.name = "first"}
    %first = partita.elementwise relu "a->a"(%x) {partita.name = "first"}
        : (tensor<4xf32>) -> tensor<4xf32>
    // CHECK-NEXT: relu {{.*}} {partita.name = "again", partita.pinned}
    %again = partita.elementwise relu "a->a"(%x) {partita.name = "again"}
        : (tensor<4xf32>) -> tensor<4xf32>
    partita.output "first" = %first {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
    partita.output "again" = %again {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
    return
  }
}
