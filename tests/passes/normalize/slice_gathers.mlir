// RUN: partita-opt %s --partita-slice-gathers | FileCheck %s
// RUN: sed 's/1, 2, 7/1, 2, 8/' %s | not partita-opt --partita-slice-gathers 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OUTSIDE
// OUTSIDE: error: lookup: the index 8 is outside table, a table of 8 entries

func.func @step() {
  %table = partita.parameter "table" {file_type = "f32", shape = array<i64: 8, 3>} : tensor<8x3xf32>
  // CHECK:      partita.slice "ab->cb"(%0) {{.*}}start = 1 : i64, step = 2 : i64}
  %odd = partita.constant {value = dense<[1, 3, 5]> : tensor<3xi64>} : tensor<3xi64>
  %even = partita.gather "ab,c->cb"(%table, %odd)
      : (tensor<8x3xf32>, tensor<3xi64>) -> tensor<3x3xf32>
  partita.output "even" = %even {file_type = "f32", shape = array<i64: 3, 3>} : tensor<3x3xf32>
  // CHECK:      partita.gather {{.*}} "lookup"
  %some = partita.constant {value = dense<[1, 2, 7]> : tensor<3xi64>} : tensor<3xi64>
  %uneven = partita.gather "ab,c->cb"(%table, %some) {partita.name = "lookup"}
      : (tensor<8x3xf32>, tensor<3xi64>) -> tensor<3x3xf32>
  partita.output "uneven" = %uneven {file_type = "f32", shape = array<i64: 3, 3>} : tensor<3x3xf32>
  return
}
