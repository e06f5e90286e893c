// RUN: partita-opt %s --partita-partition --split-input-file --verify-diagnostics

// expected-error @+1 {{expected one function of partita ops}}
module {}

// -----

// expected-error @+1 {{partita.mesh must be an array<i64>}}
module attributes {partita.mesh = [2, 2]} {
  func.func @step() {
    return
  }
}

// -----

// expected-error @+1 {{x: axis 0 is not on the mesh []}}
module {
  func.func @step() {
    %x = partita.input "x" {file_type = "f32", shape = array<i64: 4>,
        partita.held = #partita.layout<[4 {0}]>} : tensor<4xf32>
    return
  }
}

// -----

// expected-error @+1 {{neg: partita.strategy must be a #partita.layout}}
module {
  func.func @step() {
    %i = partita.iota : tensor<3xi64>
    %0 = partita.elementwise neg "a->a"(%i) {partita.strategy = "((2,),)"}
        : (tensor<3xi64>) -> tensor<3xi64>
    return
  }
}
