// RUN: partita-opt %s --partita-resize='tokens=24 sequences=5 listed-pages=7 cache-pages=9' \
// RUN:   --mlir-print-local-scope | FileCheck %s
// RUN: sed 's/partita.generation/other.generation/' %s | not partita-opt --partita-resize 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OTHER
// OTHER: error: the graph is no generation step

module attributes {partita.mesh = array<i64: 2>,
                   partita.generation = array<i64: 2, 2, 16, 2, 0, 11>} {
  func.func @step() {
    // CHECK:      "input_ids" {{.*}} array<i64: 24>} : tensor<24xi32>
    %input_ids = partita.input "input_ids"
        {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    // CHECK-NEXT: "last_tokens" {{.*}} : tensor<5xi32>
    %last_tokens = partita.input "last_tokens"
        {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    // CHECK-NEXT: "sequences" {{.*}} : tensor<20xi32>
    %sequences = partita.input "sequences"
        {file_type = "i32", shape = array<i64: 8>} : tensor<8xi32>
    // CHECK-NEXT: "pages" {{.*}} : tensor<7xi32>
    %pages = partita.input "pages" {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    // CHECK-NEXT: "keys" {{.*}} : tensor<9x2x16x4xf32>
    %keys = partita.input "keys"
        {file_type = "f32", shape = array<i64: 2, 2, 16, 4>} : tensor<2x2x16x4xf32>
    // CHECK-NEXT: "values" {{.*}} : tensor<9x2x16x4xf32>
    %values = partita.input "values"
        {file_type = "f32", shape = array<i64: 2, 2, 16, 4>} : tensor<2x2x16x4xf32>
    // Equal sizes are not enough: the heads stay 2.
    // CHECK-NEXT: "table" {{.*}} : tensor<11x2x4xf32>
    %table = partita.parameter "table"
        {file_type = "f32", shape = array<i64: 11, 2, 4>} : tensor<11x2x4xf32>
    %x = partita.gather "abc,d->dbc"(%table, %input_ids)
        : (tensor<11x2x4xf32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    // CHECK:      paged_attention {{.*}}<[24, 2 {0}, 4, 4, 9, 16, 20, 7]>{{.*}} -> tensor<24x2x4xf32>
    %mixed = partita.paged_attention "abc,abc,abd,ebfc,ebfd,g,h->abd"
        (%x, %x, %x, %keys, %values, %sequences, %pages) {axes = "a", scale = 0.5,
        partita.strategy = #partita.layout<[2, 2 {0}, 4, 4, 2, 16, 8, 2]>}
        : (tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x16x4xf32>,
           tensor<2x2x16x4xf32>, tensor<8xi32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    %logits = partita.gather "abc,d->dbc"(%mixed, %last_tokens)
        : (tensor<2x2x4xf32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    // CHECK:      partita.output {{.*}} array<i64: 5, 2, 4>} : tensor<5x2x4xf32>
    partita.output "logits" = %logits
        {file_type = "f32", shape = array<i64: 2, 2, 4>} : tensor<2x2x4xf32>
    return
  }
}
