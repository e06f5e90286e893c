// RUN: partita-opt %s --partita-quantize-weights='format=int4' | FileCheck %s

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 6>} : tensor<4x6xf32>
  // CHECK:      "rows" {{.*}}partita.narrow = {columns = 6 : i64, inner = 1 : i64, rounding = "int4"}
  %rows = partita.parameter "rows" {file_type = "f32", shape = array<i64: 5, 6>} : tensor<5x6xf32>
  // CHECK-NEXT: "across" {{.*}}partita.narrow = {columns = 5 : i64, inner = 7 : i64, rounding = "int4"}
  %across = partita.parameter "across" {file_type = "f32", shape = array<i64: 5, 7>} : tensor<5x7xf32>
  // CHECK-NEXT: "head" {{.*}}partita.narrow = {columns = 7 : i64, inner = 1 : i64, rounding = "int8"}
  %head = partita.parameter "head" {file_type = "f32", shape = array<i64: 3, 7>} : tensor<3x7xf32>
  // CHECK-NOT:  partita.narrow
  %trained = partita.parameter "trained" {file_type = "f32", role = "parameter", shape = array<i64: 7, 7>} : tensor<7x7xf32>
  %bias = partita.parameter "bias" {file_type = "f32", shape = array<i64: 7>} : tensor<7xf32>
  %0 = partita.dot "ab,cb->ac"(%x, %rows) : (tensor<4x6xf32>, tensor<5x6xf32>) -> tensor<4x5xf32>
  %1 = partita.dot "ab,bc->ac"(%0, %across) : (tensor<4x5xf32>, tensor<5x7xf32>) -> tensor<4x7xf32>
  %2 = partita.dot "ab,bc->ac"(%1, %trained) : (tensor<4x7xf32>, tensor<7x7xf32>) -> tensor<4x7xf32>
  %3 = partita.elementwise add "ab,b->ab"(%2, %bias) : (tensor<4x7xf32>, tensor<7xf32>) -> tensor<4x7xf32>
  %4 = partita.dot "ab,cb->ac"(%3, %head) : (tensor<4x7xf32>, tensor<3x7xf32>) -> tensor<4x3xf32>
  partita.output "y" = %4 {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  return
}
