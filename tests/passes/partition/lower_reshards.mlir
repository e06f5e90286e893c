// RUN: partita-opt %s --partita-lower-reshards --partita-verify-collectives | FileCheck %s
// RUN: not partita-opt %s --partita-verify-collectives 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: error: sum: a reshard has no schedule; run partita-lower-reshards first

!whole = tensor<8x8xf32, #partita.layout<[8, 8]>>
!parts = tensor<8x8xf32, #partita.layout<[8, 8], sum {0}>>
!rows = tensor<4x8xf32, #partita.layout<[8 {0}, 8]>>
!other_rows = tensor<4x8xf32, #partita.layout<[8 {1}, 8]>>
!columns = tensor<8x4xf32, #partita.layout<[8, 8 {0}]>>
!tiles = tensor<4x4xf32, #partita.layout<[8 {0}, 8 {1}]>>

module attributes {partita.mesh = array<i64: 2, 2>} {
  func.func @step() {
    %r = partita.input "r" {file_type = "f32", shape = array<i64: 8, 8>} : !rows
    %c = partita.input "c" {file_type = "f32", shape = array<i64: 8, 8>} : !columns
    %p = partita.dot "ab,bc->ac"(%c, %r) : (!columns, !rows) -> !parts

    // CHECK:      partita.all_reduce %2 {partita.name = "sum"}
    %0 = partita.reshard %p {partita.name = "sum"} : !parts -> !whole
    // CHECK-NEXT: partita.reduce_scatter %2
    %1 = partita.reshard %p : !parts -> !rows
    // CHECK-NEXT: partita.all_gather %0
    %2 = partita.reshard %r : !rows -> !whole
    // CHECK-NEXT: partita.all_to_all %0
    %3 = partita.reshard %r : !rows -> !columns
    // CHECK-NEXT: partita.permute %0
    %4 = partita.reshard %r : !rows -> !other_rows
    // CHECK-NEXT: partita.local_slice %0
    %5 = partita.reshard %r : !rows -> !tiles

    // Neither a repeat nor a reshard that moves nothing leaves a step.
    // CHECK-NEXT: return
    %6 = partita.reshard %r : !rows -> !whole
    %7 = partita.reshard %r : !rows -> !rows
    return
  }
}
