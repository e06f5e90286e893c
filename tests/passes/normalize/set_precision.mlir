// RUN: partita-opt %s --partita-set-precision='dtype=bf16' | FileCheck %s
// RUN: not partita-opt %s --partita-set-precision='dtype=i32' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=INTEGERS
// INTEGERS: error: cannot compute in i32

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input {{.*}} : tensor<4x3xf32>
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 4, 3>} : tensor<4x3xf32>
  // CHECK-NEXT: partita.parameter "w" {file_type = "f32"{{.*}} : tensor<3x5xbf16>
  %w = partita.parameter "w" {file_type = "f32", shape = array<i64: 3, 5>} : tensor<3x5xf32>
  // CHECK-NEXT: %[[NARROW:.*]] = partita.elementwise cast "ab->ab"(%[[X]]) {{.*}} -> tensor<4x3xbf16>
  // CHECK-NEXT: partita.dot "ab,bc->ac"(%[[NARROW]], {{.*}} -> tensor<4x5xbf16>
  %h = partita.dot "ab,bc->ac"(%x, %w) : (tensor<4x3xf32>, tensor<3x5xf32>) -> tensor<4x5xf32>
  // CHECK-NEXT: partita.dot "ab,cb->ac"(%[[NARROW]], %[[NARROW]]) {{.*}} -> tensor<4x4xf32>
  %scores = partita.dot "ab,cb->ac"(%x, %x) : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: partita.softmax {{.*}} -> tensor<4x4xbf16>
  %weights = partita.softmax "ab->ab"(%scores) {axes = "b"} : (tensor<4x4xf32>) -> tensor<4x4xf32>
  // CHECK-NEXT: partita.reduce sum {{.*}} -> tensor<4xf32>
  %sum = partita.reduce sum "ab->a"(%h) : (tensor<4x5xf32>) -> tensor<4xf32>
  // A large count does not keep what meets its mean in f32.
  %count = partita.constant {value = dense<5.0e4> : tensor<f32>} : tensor<f32>
  // CHECK:      partita.elementwise div {{.*}} -> tensor<4xf32>
  %mean = partita.elementwise div "a,->a"(%sum, %count) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  // CHECK-NEXT: partita.elementwise sub {{.*}} -> tensor<4x5xbf16>
  %centered = partita.elementwise sub "ab,a->ab"(%h, %mean)
      : (tensor<4x5xf32>, tensor<4xf32>) -> tensor<4x5xf32>
  // CHECK-NEXT: partita.output "h" {{.*}}file_type = "f32"{{.*}} : tensor<4x5xbf16>
  partita.output "h" = %h {file_type = "f32", shape = array<i64: 4, 5>} : tensor<4x5xf32>
  partita.output "weights" = %weights
      {file_type = "f32", shape = array<i64: 4, 4>} : tensor<4x4xf32>
  partita.output "sum" = %sum {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
  return
}
