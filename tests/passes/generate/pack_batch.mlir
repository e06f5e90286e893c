// RUN: partita-opt %s --partita-pack-batch --mlir-print-local-scope | FileCheck %s

// The sections start where base/program/generation.h puts them for 2 tokens of 2 sequences.
// CHECK:      %[[BATCH:.*]] = partita.input "batch" {{.*}} : tensor<48xi32>
// CHECK-NEXT: slice "a->b"(%[[BATCH]]) {partita.count = "tokens"{{.*}} start = 4 :
// CHECK-NEXT: slice "a->b"(%[[BATCH]]) {partita.count = "sequences"{{.*}} start = 16 :
// CHECK-NEXT: slice "a->b"(%[[BATCH]]) {partita.name = "sequences", start = 20 :
// CHECK-NEXT: slice "a->b"(%[[BATCH]]) {partita.name = "pages", start = 44 :

// Caches lie as attention is split, and every rank gets all the logits.
// CHECK-NEXT: "keys" {{.*}}partita.held = #partita.layout<[2, 2 {0}, 16, 4]>
// CHECK-NEXT: "values" {{.*}}partita.held = #partita.layout<[2, 2 {0}, 16, 4]>
// CHECK:      partita.output {{.*}}partita.held = #partita.layout<[2, 2, 4]>

module attributes {partita.mesh = array<i64: 2>,
                   partita.generation = array<i64: 2, 2, 16, 2, 0, 11>} {
  func.func @step() {
    %input_ids = partita.input "input_ids"
        {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    %last_tokens = partita.input "last_tokens"
        {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    %sequences = partita.input "sequences"
        {file_type = "i32", shape = array<i64: 8>} : tensor<8xi32>
    %pages = partita.input "pages" {file_type = "i32", shape = array<i64: 2>} : tensor<2xi32>
    %keys = partita.input "keys"
        {file_type = "f32", shape = array<i64: 2, 2, 16, 4>} : tensor<2x2x16x4xf32>
    %values = partita.input "values"
        {file_type = "f32", shape = array<i64: 2, 2, 16, 4>} : tensor<2x2x16x4xf32>
    %table = partita.parameter "table"
        {file_type = "f32", shape = array<i64: 11, 2, 4>} : tensor<11x2x4xf32>
    %x = partita.gather "abc,d->dbc"(%table, %input_ids)
        : (tensor<11x2x4xf32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    %mixed = partita.paged_attention "abc,abc,abd,ebfc,ebfd,g,h->abd"
        (%x, %x, %x, %keys, %values, %sequences, %pages) {axes = "a", scale = 0.5,
        partita.strategy = #partita.layout<[2, 2 {0}, 4, 4, 2, 16, 8, 2]>}
        : (tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x4xf32>, tensor<2x2x16x4xf32>,
           tensor<2x2x16x4xf32>, tensor<8xi32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    %logits = partita.gather "abc,d->dbc"(%mixed, %last_tokens)
        : (tensor<2x2x4xf32>, tensor<2xi32>) -> tensor<2x2x4xf32>
    partita.output "logits" = %logits
        {file_type = "f32", shape = array<i64: 2, 2, 4>} : tensor<2x2x4xf32>
    return
  }
}
