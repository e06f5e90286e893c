// RUN: partita-opt %s --split-input-file --verify-diagnostics

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{the largest slice is [3], not [2]}}
  %0 = partita.iota : tensor<2xi64, #partita.layout<[5 {0}]>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{axis 2 is not on the mesh [2, 2]}}
  %0 = partita.iota : tensor<3xi64, #partita.layout<[5 {2}]>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{mesh axis 0 is used twice}}
  %0 = partita.iota : tensor<2xi64, #partita.layout<[5 {0, 0}]>>
}

// -----

module attributes {partita.mesh = array<i64: 0>} {
  // expected-error @+1 {{the mesh [0] must have 1 to 16777216 devices}}
  %0 = partita.iota : tensor<3xi64, #partita.layout<[5 {0}]>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{is partial}}
  %0 = partita.iota : tensor<5xi64, #partita.layout<[5], sum {0}>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{is partial}}
  %0 = partita.constant {value = dense<1> : tensor<i64>} : tensor<i64, #partita.layout<[], sum {0}>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  // expected-error @+1 {{expected sum, max, min or product, not mean}}
  %0 = partita.iota : tensor<5xi64, #partita.layout<[5], mean {0}>>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  %i = partita.iota : tensor<3xi64>
  // expected-error @+1 {{cannot split factor a}}
  %0 = partita.cumsum "a->a"(%i) {axes = "a", partita.strategy = #partita.layout<[3 {0}]>}
      : (tensor<3xi64>) -> tensor<3xi64>
}

// -----

module attributes {partita.mesh = array<i64: 2, 2>} {
  %i = partita.iota : tensor<3xi64>
  // expected-error @+1 {{has 1 factors, and a strategy for 2}}
  %0 = partita.elementwise neg "a->a"(%i) {partita.strategy = #partita.layout<[3, 1]>}
      : (tensor<3xi64>) -> tensor<3xi64>
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!whole = tensor<5xi64, #partita.layout<[5]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  %y = partita.iota : !whole
  // expected-error @+1 {{operand 0 needs a reshard}}
  %0 = partita.elementwise add "a,a->a"(%x, %y) : (!split, !whole) -> !whole
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!one = tensor<i64, #partita.layout<[]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  // expected-error @+1 {{the result's layout does not follow from the operands'}}
  %0 = partita.reduce sum "a->"(%x) : (!split) -> !one
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  // expected-error @+1 {{the result's layout does not follow from the operands'}}
  %0 = partita.elementwise neg "a->a"(%x) : (!split) -> tensor<5xi64>
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!one = tensor<i64, #partita.layout<[]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  // expected-error @+1 {{must be decomposed to split a}}
  %0 = partita.argmax "a->"(%x) : (!split) -> !one
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!whole = tensor<5xi64, #partita.layout<[5]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  // expected-error @+1 {{cannot turn}}
  %0 = partita.all_reduce %x : !split -> !whole
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!parts = tensor<i64, #partita.layout<[], sum {0}>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !split
  %sum = partita.reduce sum "a->"(%x) : (!split) -> !parts
  // expected-error @+1 {{y: is partial}}
  partita.output "y" = %sum {file_type = "i64", shape = array<i64>} : !parts
}

// -----

!parts = tensor<i64, #partita.layout<[], sum {0}>>
!one = tensor<i64, #partita.layout<[]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  %x = partita.iota : !one
  // expected-error @+1 {{cannot make a partial value}}
  %0 = partita.reshard %x : !one -> !parts
}

// -----

!split = tensor<3xi64, #partita.layout<[5 {0}]>>
!whole = tensor<5xi64, #partita.layout<[5]>>
module attributes {partita.mesh = array<i64: 2, 2>} {
  func.func @step(%x: !split) {
    // expected-error @+1 {{a function's argument cannot be partitioned}}
    %0 = partita.all_gather %x : !split -> !whole
    return
  }
}
