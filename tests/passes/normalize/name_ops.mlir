// RUN: partita-opt %s --partita-name-ops | FileCheck %s

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>
  // CHECK:      {partita.name = "a"}
  %a = partita.elementwise tanh "ab->ab"(%x) {partita.name = "a"}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // A product keeps a name that it shares.
  // CHECK-NEXT: {partita.name = "b_2"}
  %b = partita.elementwise tanh "ab->ab"(%a) {partita.name = "b"}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // A suffix that the model uses is passed over.
  // CHECK-NEXT: {partita.name = "a_3"}
  %c = partita.elementwise tanh "ab->ab"(%b) {partita.name = "a"}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: {partita.name = "a_2"}
  %d = partita.elementwise tanh "ab->ab"(%c) {partita.name = "a_2"}
      : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: {partita.name = "tanh"}
  %e = partita.elementwise tanh "ab->ab"(%d) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: partita.dot {{.*}} {partita.name = "b"}
  %y = partita.dot "ab,bc->ac"(%e, %x) {partita.name = "b"}
      : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>
  return
}
