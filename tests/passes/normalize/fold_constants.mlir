// RUN: partita-opt %s --partita-fold-constants | FileCheck %s

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 3>} : tensor<3xf32>
  // CHECK-NEXT: %[[HALVES:.*]] = partita.constant {{.*}}[0.000000e+00, 5.000000e-01, 1.000000e+00]
  %positions = partita.iota : tensor<3xi64>
  %reals = partita.elementwise cast "a->a"(%positions) : (tensor<3xi64>) -> tensor<3xf32>
  %half = partita.constant {value = dense<0.5> : tensor<f32>} : tensor<f32>
  %halves = partita.elementwise mul "a,->a"(%reals, %half)
      : (tensor<3xf32>, tensor<f32>) -> tensor<3xf32>
  // CHECK-NEXT: partita.elementwise add "a,a->a"(%[[X]], %[[HALVES]])
  %y = partita.elementwise add "a,a->a"(%x, %halves)
      : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 3>} : tensor<3xf32>

  // A kernel makes a large one faster than it could read it.
  // CHECK:      partita.iota
  // CHECK-NEXT: partita.elementwise cast
  %many = partita.iota : tensor<5000xi64>
  %large = partita.elementwise cast "a->a"(%many) : (tensor<5000xi64>) -> tensor<5000xf32>
  partita.output "large" = %large {file_type = "f32", shape = array<i64: 5000>} : tensor<5000xf32>

  // Running sums that stay 0 are known at any length, and those that rise late are left alone.
  // CHECK:      %[[ZERO:.*]] = partita.constant {{.*}}dense<0> : tensor<i64>
  // CHECK-NEXT: partita.elementwise copy "->a"(%[[ZERO]])
  // CHECK:      partita.cumsum
  %count = partita.constant {value = dense<5000> : tensor<i64>} : tensor<i64>
  %never = partita.elementwise div "a,->a"(%many, %count)
      : (tensor<5000xi64>, tensor<i64>) -> tensor<5000xi64>
  %zeros = partita.cumsum "a->a"(%never) {axes = "a"} : (tensor<5000xi64>) -> tensor<5000xi64>
  partita.output "zeros" = %zeros {file_type = "i64", shape = array<i64: 5000>} : tensor<5000xi64>
  %last = partita.constant {value = dense<4999> : tensor<i64>} : tensor<i64>
  %once = partita.elementwise div "a,->a"(%many, %last)
      : (tensor<5000xi64>, tensor<i64>) -> tensor<5000xi64>
  %rises = partita.cumsum "a->a"(%once) {axes = "a"} : (tensor<5000xi64>) -> tensor<5000xi64>
  partita.output "rises" = %rises {file_type = "i64", shape = array<i64: 5000>} : tensor<5000xi64>
  return
}
