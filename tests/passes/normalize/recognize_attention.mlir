// RUN: partita-opt %s --partita-recognize-attention | FileCheck %s

func.func @step() {
  %q = partita.input "q" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %k = partita.input "k" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %v = partita.input "v" {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  %mask = partita.input "mask" {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>

  // CHECK:      partita.input "mask"
  // CHECK-NEXT: partita.attention "ab,cb,cd,c->ad"(%0, %1, %2, %3)
  // CHECK-SAME:   {axes = "a", partita.name = "weights", scale = 2.500000e-01 : f64}
  // CHECK-NEXT: partita.output
  %quarter = partita.constant {value = dense<0.25> : tensor<f32>} : tensor<f32>
  %scores = partita.dot "ab,cb->ac"(%q, %k) : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x4xf32>
  %scaled = partita.elementwise mul "ab,->ab"(%scores, %quarter)
      : (tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
  %masked = partita.elementwise add "ab,b->ab"(%scaled, %mask)
      : (tensor<4x4xf32>, tensor<4xf32>) -> tensor<4x4xf32>
  %weights = partita.softmax "ab->ab"(%masked) {axes = "b", partita.name = "weights"}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %y = partita.dot "ab,bc->ac"(%weights, %v) : (tensor<4x4xf32>, tensor<4x2xf32>) -> tensor<4x2xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  return
}
