// RUN: partita-opt %s --partita-interpret='inputs=%cases/awkward_ops/inputs.safetensors' \
// RUN:   | FileCheck %s
// RUN: not partita-opt %s --partita-interpret 2>&1 | FileCheck %s --check-prefix=NONE
// RUN: sed 's/i64: 2, 3/i64: 3, 2/' %s \
// RUN:   | not partita-opt --partita-interpret='inputs=%cases/awkward_ops/inputs.safetensors' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=SHAPE

// CHECK: same: i64[6] = 0 4 -1 2 -5 3
// NONE: error: ids needs 6 values
// SHAPE: ids has the shape [2, 3], but the graph takes [3, 2]

func.func @step() {
  %ids = partita.input "ids" {file_type = "i64", shape = array<i64: 2, 3>} : tensor<6xi64>
  partita.output "same" = %ids {file_type = "i64", shape = array<i64: 6>} : tensor<6xi64>
  return
}
