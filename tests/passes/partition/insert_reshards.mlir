// RUN: partita-opt %s --partita-insert-reshards --mlir-print-local-scope | FileCheck %s

module attributes {partita.mesh = array<i64: 2, 3>} {
  func.func @step() {
    // Types hold the largest slice.
    // CHECK:      %[[X:.*]] = partita.input "x" {{.*}} : tensor<4x8xf32, #partita.layout<[7 {0}, 8]>>
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 7, 8>,
        partita.held = #partita.layout<[7 {0}, 8]>} : tensor<7x8xf32>
    %ones = partita.constant {value = dense<1.0> : tensor<8xf32>} : tensor<8xf32>

    // CHECK-NEXT: reshard %[[X]] {partita.name = "rows"} {{.*}} -> tensor<4x3xf32, #partita.layout<[7 {0}, 8 {1}]>>
    // CHECK-NEXT: constant {partita.name = "rows"{{.*}} : tensor<3xf32, #partita.layout<[8 {1}]>>
    // CHECK-NEXT: %[[PART:.*]] = partita.dot {{.*}} -> tensor<4xf32, #partita.layout<[7 {0}], sum {1}>>
    // CHECK-NEXT: %[[HELD:.*]] = partita.reshard %[[PART]] {{.*}} -> tensor<4xf32, #partita.layout<[7 {0}]>>
    %rows = partita.dot "ab,b->a"(%x, %ones) {partita.name = "rows",
        partita.strategy = #partita.layout<[7 {0}, 8 {1}]>}
        : (tensor<7x8xf32>, tensor<8xf32>) -> tensor<7xf32>

    // With no strategy an op runs whole. Its two operands share a reshard.
    // CHECK-NEXT: %[[WHOLE:.*]] = partita.reshard %[[HELD]] {{.*}} -> tensor<7xf32, #partita.layout<[7]>>
    // CHECK-NEXT: elementwise mul "a,a->a"(%[[WHOLE]], %[[WHOLE]])
    %squares = partita.elementwise mul "a,a->a"(%rows, %rows)
        : (tensor<7xf32>, tensor<7xf32>) -> tensor<7xf32>

    // CHECK-NEXT: partita.reshard
    // CHECK-NEXT: partita.output "y" {{.*}} : tensor<2xf32, #partita.layout<[7 {1, 0}]>>
    partita.output "y" = %squares {file_type = "f32", shape = array<i64: 7>,
        partita.held = #partita.layout<[7 {1, 0}]>} : tensor<7xf32>
    return
  }
}
