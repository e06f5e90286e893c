// RUN: partita-opt %s --partita-refine-dimensions | FileCheck %s

func.func @step() {
  // The reshape into heads cuts the weight's columns, and vanishes. So does the batch of one.
  // CHECK:      partita.input "x" {{.*}} : tensor<5x8xf32>
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 1, 5, 8>} : tensor<1x5x8xf32>
  // CHECK-NEXT: partita.parameter "w" {{.*}} array<i64: 8, 6>} : tensor<8x2x3xf32>
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 8, 6>} : tensor<8x6xf32>
  // CHECK-NEXT: %[[HEADS:.*]] = partita.dot "ab,bcd->acd"{{.*}} {partita.declared = "()ab,b(cd)"}
  %flat = partita.dot "abc,cd->abd"(%x, %w)
      : (tensor<1x5x8xf32>, tensor<8x6xf32>) -> tensor<1x5x6xf32>
  %heads = partita.reshape "abc->abde"(%flat) : (tensor<1x5x6xf32>) -> tensor<1x5x2x3xf32>
  // CHECK-NEXT: partita.output "heads" = %[[HEADS]]
  partita.output "heads" = %heads
      {file_type = "f32", shape = array<i64: 1, 5, 2, 3>} : tensor<1x5x2x3xf32>
  return
}
