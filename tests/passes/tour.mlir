// The model of docs/passes.md. If a check here changes, change that page too.
// RUN: partita-opt %s --partita-normalize -o %t.normal.mlir
// RUN: FileCheck %s --check-prefix=NORMAL < %t.normal.mlir
// RUN: partita-opt %t.normal.mlir --mlir-print-local-scope -o %t.planned.mlir \
// RUN:   --partita-plan='devices=2 tensor-parallel=2'
// RUN: FileCheck %s --check-prefix=PLANNED < %t.planned.mlir
// RUN: partita-opt %t.planned.mlir --mlir-print-local-scope --partita-partition -o %t.split.mlir
// RUN: FileCheck %s --check-prefix=SPLIT < %t.split.mlir
// RUN: partita-opt %t.split.mlir --step-lower=cuda --step-group-launches --step-overlap \
// RUN:   --step-plan-buffers --step-roll-loops --step-prove | FileCheck %s --check-prefix=STEP
// RUN: partita-opt %s --partita-attach-loss=loss=mse --partita-normalize \
// RUN:   --partita-plan='devices=2 tensor-parallel=2' --partita-train=optimizer=sgd \
// RUN:   --partita-partition --step-lower='cuda trains' --step-group-launches --step-assign-modes \
// RUN:   | FileCheck %s --check-prefix=TRAIN

// NORMAL:      %3 = partita.norm
// NORMAL-NEXT: %4 = partita.dot "ab,cb->ac"(%3, %1)
// NORMAL-NEXT: %5 = partita.elementwise silu

// PLANNED: "norm", partita.strategy = #partita.layout<[8, 16]>
// PLANNED: "up", partita.strategy = #partita.layout<[8, 16, 64 {0}]>
// PLANNED: "down", partita.strategy = #partita.layout<[8, 64 {0}, 16]>

// SPLIT:      %13 = partita.dot {{.*}} #partita.layout<[8, 16], sum {0}>>
// SPLIT-NEXT: %14 = partita.all_reduce %13

// STEP:      activation_bytes = 2048
// STEP:      "act" <f32> bytes 1024 in activations at 0 {overwrites}
// STEP:      step.launch "norm"
// STEP-NEXT: step.matmul "up" {{.*}} {transpose_b}
// STEP-NEXT: step.launch "act"
// STEP-NEXT: step.matmul "down"
// STEP-NEXT: step.start "down" on <side>
// STEP-NEXT: step.all_reduce "down"

// TRAIN:      step.matmul "down/gradient" only training
// TRAIN-NEXT: step.matmul "down/gradient" only training
// TRAIN-NEXT: step.launch "act/gradient" only training
// TRAIN-NEXT: step.matmul "up/gradient" only training
// TRAIN-NEXT: step.launch "gradient_norm" only training
// TRAIN-NEXT: step.all_reduce "gradient_norm" only training

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 8, 16>} : tensor<8x16xf32>
  %w1 = partita.parameter "w1" {file_type = "f32", shape = array<i64: 64, 16>} : tensor<64x16xf32>
  %w2 = partita.parameter "w2" {file_type = "f32", shape = array<i64: 64, 16>} : tensor<64x16xf32>
  %n = partita.norm "ab->ab"(%x) {axes = "b", epsilon = 1.0e-5, partita.name = "norm"}
      : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %t = partita.elementwise copy "ab->ba"(%w1) : (tensor<64x16xf32>) -> tensor<16x64xf32>
  %h = partita.dot "ab,bc->ac"(%n, %t) {partita.name = "up"}
      : (tensor<8x16xf32>, tensor<16x64xf32>) -> tensor<8x64xf32>
  %s = partita.elementwise sigmoid "ab->ab"(%h) : (tensor<8x64xf32>) -> tensor<8x64xf32>
  %a = partita.elementwise mul "ab,ab->ab"(%h, %s) {partita.name = "act"}
      : (tensor<8x64xf32>, tensor<8x64xf32>) -> tensor<8x64xf32>
  %y = partita.dot "ab,bc->ac"(%a, %w2) {partita.name = "down"}
      : (tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 8, 16>} : tensor<8x16xf32>
  return
}
