// Three stages: `first` skips the second, and `w` is read on the first and the last.
// RUN: partita-opt %s --partita-infer --partita-partition | FileCheck %s --check-prefix=INFER

// INFER:      partita.piece "forward" 0
// INFER:      partita.send {{.*}} "first"
// INFER-NEXT: partita.piece "forward" 1
// INFER-NEXT: partita.receive {{.*}} "first"
// INFER:      partita.send {{.*}} "first"
// INFER-NEXT: partita.send {{.*}} "second"
// INFER-NEXT: partita.piece "forward" 2
// INFER:      partita.stack {{.*}} "y"
// INFER-NEXT: partita.end_microbatches
// INFER-NEXT: partita.piece "finish" 2
// INFER-NEXT: partita.output "y"

// RUN: partita-opt %s --partita-attach-loss --partita-train='optimizer=sgd' --partita-partition \
// RUN:   | FileCheck %s --check-prefix=TRAIN

// TRAIN:      partita.piece "backward" 2
// TRAIN:      partita.send {{.*}} "second/gradient"
// TRAIN:      partita.piece "backward" 1
// TRAIN:      partita.piece "backward" 0
// TRAIN:      partita.end_microbatches
// TRAIN:      partita.sum_stages(%{{[0-9]+}}, %{{[0-9]+}}) {{.*}} "w/gradient"
// TRAIN-NEXT: partita.piece "finish" 2
// TRAIN-NEXT: partita.sum_stages(%{{[0-9]+}}, %{{[0-9]+}}) {{.*}} "w/gradient"
// TRAIN-COUNT-2: partita.assign{{.*}} "w/update"

// RUN: sed 's/i64: 3, 1, 2/i64: 2, 1, 2/' %s | not partita-opt --partita-infer 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BEYOND
// BEYOND: error: third: cannot be in chunk 2
// RUN: sed 's/i64: 3, 1, 2/i64: 3, 0/' %s | not partita-opt --partita-infer 2>&1 \
// RUN:   | FileCheck %s --check-prefix=COUNTS
// COUNTS: error: partita.pipeline must be an array<i64> of the stages

module attributes {partita.pipeline = array<i64: 3, 1, 2>} {
  func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 1, 2>} : tensor<1x2xf32>
    %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 2>} : tensor<2xf32>
    %first = partita.elementwise add "ab,b->ab"(%x, %w) {partita.chunk = 0, partita.name = "first"}
        : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
    %second = partita.elementwise neg "ab->ab"(%first) {partita.chunk = 1, partita.name = "second"}
        : (tensor<1x2xf32>) -> tensor<1x2xf32>
    %third = partita.elementwise mul "ab,ab->ab"(%second, %first)
        {partita.chunk = 2, partita.name = "third"}
        : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x2xf32>
    %y = partita.elementwise add "ab,b->ab"(%third, %w)
        : (tensor<1x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
    partita.output "y" = %y {file_type = "f32", shape = array<i64: 1, 2>} : tensor<1x2xf32>
    return
  }
}
