// RUN: partita-opt %s --partita-decompose-composites --mlir-print-local-scope | FileCheck %s

module attributes {partita.mesh = array<i64: 2>} {
  func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 3, 5>} : tensor<3x5xbf16>

    // Each primitive keeps the name, the block and its share of the strategy.
    // CHECK:      reduce max "ab->a"
    // CHECK-SAME:   {partita.block = 2 : i64, partita.name = "probs", partita.strategy = #partita.layout<[3, 5 {0}]>}
    // CHECK-SAME:   -> tensor<3xf32>
    // CHECK-NEXT: elementwise sub "ab,a->ab"
    // CHECK-NEXT: elementwise exp "ab->ab"
    // CHECK-NEXT: reduce sum "ab->a"
    // CHECK-NEXT: elementwise log "a->a"{{.*}} partita.strategy = #partita.layout<[3]>
    // CHECK-NEXT: elementwise sub "ab,a->ab"
    // CHECK-NEXT: elementwise copy "ab->ba"
    // CHECK-NOT:    partita.held
    // CHECK-NEXT: elementwise cast "ba->ba"{{.*}} partita.held = #partita.layout<[5, 3 {0}]>
    // CHECK-SAME:   -> tensor<5x3xbf16>
    %probs = partita.softmax "ab->ba"(%x) {axes = "b", log, partita.name = "probs", partita.block = 2,
        partita.strategy = #partita.layout<[3, 5 {0}]>, partita.held = #partita.layout<[5, 3 {0}]>}
        : (tensor<3x5xbf16>) -> tensor<5x3xbf16>

    // CHECK-NEXT: reduce max "ab->a"
    // CHECK:      iota
    // CHECK-NEXT: elementwise select "ab,b,->ab"
    // CHECK-NEXT: reduce min "ab->a"
    %best = partita.argmax "ab->a"(%x) : (tensor<3x5xbf16>) -> tensor<3xi64>

    // CHECK-NOT:  partita.norm
    // CHECK:      elementwise rsqrt "a->a"
    %normed = partita.norm "ab->ab"(%x) {axes = "b", epsilon = 1.0e-5}
        : (tensor<3x5xbf16>) -> tensor<3x5xf32>

    // CHECK:      partita.attention
    %mixed = partita.attention "ac,bc,bd->ad"(%x, %x, %x) {axes = "a", scale = 1.0}
        : (tensor<3x5xbf16>, tensor<3x5xbf16>, tensor<3x5xbf16>) -> tensor<3x5xbf16>
    return
  }
}
