// Each phase runs alone, on the text that the one before it printed.
// RUN: partita-opt %s --partita-normalize -o %t.normal.mlir
// RUN: FileCheck %s --check-prefix=NORMAL < %t.normal.mlir
// RUN: partita-opt %t.normal.mlir --mlir-print-local-scope -o %t.planned.mlir \
// RUN:   --partita-plan='devices=2 shard=dense=((1,2),(2,1)),act=((2,1),)'
// RUN: FileCheck %s --check-prefix=PLANNED < %t.planned.mlir
// RUN: partita-opt %t.planned.mlir --partita-partition | FileCheck %s --check-prefix=SPLIT

// NORMAL: partita.dot
// NORMAL-NOT: elementwise copy

// PLANNED: partita.mesh = array<i64: 2>
// PLANNED: partita.name = "dense"{{.*}} partita.strategy = #partita.layout<[4, 3 {0}, 2]>
// PLANNED: partita.name = "act"{{.*}} partita.strategy = #partita.layout<[4 {0}, 2]>

// SPLIT:      partita.dot
// SPLIT-NEXT: partita.reduce_scatter
// SPLIT-NEXT: partita.elementwise relu

// RUN: partita-opt %s --partita-normalize --partita-plan='devices=6 random-strategy=0' \
// RUN:   --partita-partition --partita-interpret | FileCheck %s --check-prefix=VALUES
// VALUES: y: f32[4, 2] = 6 0 6 0 6 0 6 0
// VALUES: partita.{{all_reduce|all_gather|reduce_scatter|all_to_all|permute}}

// RUN: partita-opt %s --partita-normalize --partita-plan='devices=4 mode=data-parallel' \
// RUN:   --mlir-print-local-scope | FileCheck %s --check-prefix=ROWS
// ROWS: partita.strategy = #partita.layout<[4 {0, 1}, 3, 2]>

// RUN: partita-opt %s --partita-normalize='dtype=bf16' | FileCheck %s --check-prefix=BF16
// RUN: partita-opt %s --partita-set-precision='dtype=bf16' | FileCheck %s --check-prefix=BF16
// BF16: partita.dot {{.*}} -> tensor<4x2xbf16>

// RUN: not partita-opt %s --partita-plan='cluster=moon' 2>&1 | FileCheck %s --check-prefix=CLUSTER
// CLUSTER: error: {{.*}}moon
// RUN: not partita-opt %t.planned.mlir --partita-simplify 2>&1 | FileCheck %s --check-prefix=LATE
// LATE: error: the graph has been planned already

func.func @step() {
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 3>, fill = 1} : tensor<4x3xf32>
  %w = partita.constant {value = dense<[[1.0, -1.0], [2.0, -2.0], [3.0, 1.0]]> : tensor<3x2xf32>}
      : tensor<3x2xf32>
  %h = partita.dot "ab,bc->ac"(%x, %w) {partita.name = "dense"}
      : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
  %same = partita.elementwise copy "ab->ab"(%h) : (tensor<4x2xf32>) -> tensor<4x2xf32>
  %y = partita.elementwise relu "ab->ab"(%same) {partita.name = "act"}
      : (tensor<4x2xf32>) -> tensor<4x2xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 4, 2>} : tensor<4x2xf32>
  return
}
