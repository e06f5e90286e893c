// RUN: partita-opt %s --partita-plan='devices=2 mode=semi-auto shard=product=((1,2),(2,1))' \
// RUN:   --partita-partition --step-lower=cuda | FileCheck %s
// RUN: not partita-opt %s --step-lower 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: not partita-opt %s --step-overlap 2>&1 | FileCheck %s --check-prefix=GRAPH

// Each rank multiplies half of the shared dimension, and both elementwise ops are one kernel.
// CHECK:      #kernel = {{.*}} function exp {{.*}} function neg
// CHECK:      step.program mesh [2] {
// CHECK:      %0 = step.buffer input "x" <f32> bytes 128
// CHECK-NEXT: %1 = step.buffer weight "w" <f32> bytes 96
// CHECK:      step.matmul "product" %0, %1 -> %2 batch = <1>, m = <4>, n = <3>, k = <8>
// CHECK-NEXT: step.{{all_reduce|reduce_scatter}} "product" %2 -> %3 group = [0], reduction = <sum>
// CHECK-NEXT: step.launch "neg" #kernel(%3, %4) overwrites [1, 0]
// CHECK-NEXT: step.output %4

// EARLY: error: x: has no layout; run partita-partition first
// GRAPH: error: step-overlap takes a step.program; run step-lower first

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 16>} : tensor<4x16xf32>
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 16, 3>} : tensor<16x3xf32>
  %p = partita.dot "ab,bc->ac"(%x, %w) {partita.name = "product"}
      : (tensor<4x16xf32>, tensor<16x3xf32>) -> tensor<4x3xf32>
  %e = partita.elementwise exp "ab->ab"(%p) {partita.name = "exp"}
      : (tensor<4x3xf32>) -> tensor<4x3xf32>
  %y = partita.elementwise neg "ab->ab"(%e) {partita.name = "neg"}
      : (tensor<4x3xf32>) -> tensor<4x3xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  return
}
