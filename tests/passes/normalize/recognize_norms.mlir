// RUN: partita-opt %s --partita-recognize-norms | FileCheck %s

func.func @step() {
  // CHECK:      %[[X:.*]] = partita.input
  %x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  // CHECK-NEXT: %[[SCALE:.*]] = partita.parameter
  %scale = partita.parameter "scale" {file_type = "f32", shape = array<i64: 4>} : tensor<4xf32>
  // CHECK-NEXT: partita.norm "ab,b->ab"(%[[X]], %[[SCALE]])
  // CHECK-SAME:   {axes = "b", epsilon = 1.250000e-01 : f64, partita.name = "rms"}
  // CHECK-NEXT: partita.output
  %width = partita.constant {value = dense<4.0> : tensor<f32>} : tensor<f32>
  %epsilon = partita.constant {value = dense<0.125> : tensor<f32>} : tensor<f32>
  %squares = partita.elementwise mul "ab,ab->ab"(%x, %x)
      : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  %sum = partita.reduce sum "ab->a"(%squares) : (tensor<2x4xf32>) -> tensor<2xf32>
  %mean = partita.elementwise div "a,->a"(%sum, %width)
      : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  %raised = partita.elementwise add "a,->a"(%mean, %epsilon)
      : (tensor<2xf32>, tensor<f32>) -> tensor<2xf32>
  %inverse = partita.elementwise rsqrt "a->a"(%raised) : (tensor<2xf32>) -> tensor<2xf32>
  %unit = partita.elementwise mul "ab,a->ab"(%x, %inverse)
      : (tensor<2x4xf32>, tensor<2xf32>) -> tensor<2x4xf32>
  %y = partita.elementwise mul "ab,b->ab"(%unit, %scale) {partita.name = "rms"}
      : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  partita.output "y" = %y {file_type = "f32", shape = array<i64: 2, 4>} : tensor<2x4xf32>
  return
}
