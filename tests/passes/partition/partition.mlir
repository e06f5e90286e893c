// RUN: partita-opt %s --partita-partition -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: partita-opt %s --partita-interpret -o /dev/null | FileCheck %s --check-prefix=VALUES
// RUN: partita-opt %t.mlir --partita-interpret -o /dev/null | FileCheck %s --check-prefix=VALUES
// RUN: not partita-opt %t.mlir --partita-partition 2>&1 | FileCheck %s --check-prefix=TWICE

// CHECK:      partita.dot
// CHECK-NEXT: partita.all_reduce
// CHECK-NEXT: partita.constant
// CHECK-NEXT: partita.elementwise add
// VALUES: y: f32[2] = 16 25.5
// TWICE: is already partitioned

module attributes {partita.mesh = array<i64: 2>} {
  func.func @step() {
    %w = partita.constant {value = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.5]]> : tensor<2x3xf32>}
        : tensor<2x3xf32>
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 3>, fill = 1} : tensor<3xf32>
    %bias = partita.constant {value = dense<10.0> : tensor<f32>} : tensor<f32>
    %product = partita.dot "ab,b->a"(%w, %x) {partita.strategy = #partita.layout<[2, 3 {0}]>}
        : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2xf32>
    %y = partita.elementwise add "a,->a"(%product, %bias)
        : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
    partita.output "y" = %y {file_type = "f32", shape = array<i64: 2>} : tensor<2xf32>
    return
  }
}
