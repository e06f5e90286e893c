// RUN: partita-opt %s --partita-recognize-softmax | FileCheck %s

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  // CHECK-NEXT: partita.softmax "ab->ab"(%[[X]]) {axes = "b", partita.name = "probs"}
  // CHECK-NEXT: partita.output
  %most = partita.reduce max "ab->a"(%x) : (tensor<2x4xf32>) -> tensor<2xf32>
  %shifted = partita.elementwise sub "ab,a->ab"(%x, %most)
      : (tensor<2x4xf32>, tensor<2xf32>) -> tensor<2x4xf32>
  %powers = partita.elementwise exp "ab->ab"(%shifted) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %total = partita.reduce sum "ab->a"(%powers) : (tensor<2x4xf32>) -> tensor<2xf32>
  %y = partita.elementwise div "ab,a->ab"(%powers, %total) {partita.name = "probs"}
      : (tensor<2x4xf32>, tensor<2xf32>) -> tensor<2x4xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  return
}
