// RUN: partita-opt %s --partita-find-causality | FileCheck %s

func.func @step() {
  %q = partita.input "q" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %k = partita.input "k" {file_type = "f32", shape = array<i64: 4, 8>} : tensor<4x8xf32>
  %v = partita.input "v" {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>

  // A query sees itself and the key before it. That leaves a mask which hides nothing.
  // CHECK:      %[[ALL:.*]] = partita.constant {value = dense<true> : tensor<i1>}
  // CHECK-NEXT: partita.attention "ab,cb,cd,->ad"(%0, %1, %2, %[[ALL]])
  // CHECK-SAME:   {axes = "a", causal, {{.*}}, window = 2 : i64}
  %band = partita.constant {value = dense<[[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]> : tensor<4x4xi1>}
      : tensor<4x4xi1>
  %y = partita.attention "ab,cb,cd,ac->ad"(%q, %k, %v, %band) {axes = "a", scale = 1.0}
      : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x2xf32>, tensor<4x4xi1>) -> tensor<4x2xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  return
}
