// RUN: partita-opt %s --partita-find-blocks | FileCheck %s

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  %w0 = partita.parameter "w0" {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>
  %w1 = partita.parameter "w1" {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>
  %tied = partita.parameter "tied" {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>

  // Each layer of the first stack takes its own weight with it.
  // CHECK:      partita.parameter "w0" {{.*}}partita.block = 0
  // CHECK-NEXT: partita.dot {{.*}}partita.block = 0
  // CHECK-NEXT: relu {{.*}}partita.block = 0
  // CHECK-NEXT: partita.parameter "w1" {{.*}}partita.block = 1
  // CHECK-NEXT: partita.dot {{.*}}partita.block = 1
  // CHECK-NEXT: relu {{.*}}partita.block = 1
  %a0 = partita.dot "ab,bc->ac"(%x, %w0) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %b0 = partita.elementwise relu "ab->ab"(%a0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %a1 = partita.dot "ab,bc->ac"(%b0, %w1) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %b1 = partita.elementwise relu "ab->ab"(%a1) : (tensor<2x4xf32>) -> tensor<2x4xf32>

  // The second stack's layers count on, and get one order.
  // CHECK-NEXT: partita.dot {{.*}}partita.block = 2
  // CHECK-NEXT: tanh {{.*}}partita.block = 2
  // CHECK-NEXT: mul {{.*}}partita.block = 2
  // CHECK-NEXT: partita.dot {{.*}}partita.block = 3
  // CHECK-NEXT: tanh {{.*}}partita.block = 3
  // CHECK-NEXT: mul {{.*}}partita.block = 3
  %g2 = partita.elementwise tanh "ab->ab"(%b1) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %a2 = partita.dot "ab,bc->ac"(%b1, %tied) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %b2 = partita.elementwise mul "ab,ab->ab"(%g2, %a2)
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %a3 = partita.dot "ab,bc->ac"(%b2, %tied) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %g3 = partita.elementwise tanh "ab->ab"(%b2) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %y = partita.elementwise mul "ab,ab->ab"(%g3, %a3)
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  return
}
