// RUN: partita-opt %s --partita-simplify | FileCheck %s

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  // CHECK-NEXT: %[[W:.*]] = partita.parameter
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 5, 3>} : tensor<5x3xf32>

  // The product reads through the transpose and the multiplication by one.
  // CHECK-NEXT: %[[Y:.*]] = partita.dot "ab,cb->ac"(%[[X]], %[[W]])
  // CHECK-SAME:   partita.declared = "ab,bc", partita.name = "dense"
  %turned = partita.elementwise copy "ab->ba"(%w) : (tensor<5x3xf32>) -> tensor<3x5xf32>
  %one = partita.constant {value = dense<1.0> : tensor<f32>} : tensor<f32>
  %same = partita.elementwise mul "ab,->ab"(%x, %one)
      : (tensor<4x3xf32>, tensor<f32>) -> tensor<4x3xf32>
  %y = partita.dot "ab,bc->ac"(%same, %turned) {partita.name = "dense"}
      : (tensor<4x3xf32>, tensor<3x5xf32>) -> tensor<4x5xf32>

  // Equal ops become one, and one that nothing reads goes.
  // CHECK-NEXT: %[[ONCE:.*]] = partita.elementwise relu "ab->ab"(%[[Y]])
  // CHECK-NEXT: partita.elementwise add "ab,ab->ab"(%[[ONCE]], %[[ONCE]])
  // CHECK-NEXT: partita.output
  %once = partita.elementwise relu "ab->ab"(%y) : (tensor<4x5xf32>) -> tensor<4x5xf32>
  %twice = partita.elementwise relu "ab->ab"(%y) : (tensor<4x5xf32>) -> tensor<4x5xf32>
  %dead = partita.elementwise exp "ab->ab"(%y) : (tensor<4x5xf32>) -> tensor<4x5xf32>
  %sum = partita.elementwise add "ab,ab->ab"(%once, %twice)
      : (tensor<4x5xf32>, tensor<4x5xf32>) -> tensor<4x5xf32>
  partita.output "sum" = %sum {file_type = "f32", shape = array<i64: 4, 5>} : tensor<4x5xf32>
  return
}
