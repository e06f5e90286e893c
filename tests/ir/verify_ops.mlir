// RUN: partita-opt %s --split-input-file --verify-diagnostics

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{"ab,ab->ab" does not name the dimensions of 1 operands}}
%0 = partita.elementwise neg "ab,ab->ab"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{each letter once in a tensor}}
%0 = partita.elementwise neg "aa->ab"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{"a" does not fit the shape [2, 3]}}
%0 = partita.elementwise neg "a->ab"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{"ac->ac" skips a letter}}
%0 = partita.elementwise neg "ac->ac"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{first: dimension b of "ab,bc->ac" is both 3 and 2}}
%0 = partita.dot "ab,bc->ac"(%x, %x) {partita.name = "first"}
    : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{dimension b of "ab,ac->ac" (size 3) is summed, but in one operand only}}
%0 = partita.dot "ab,ac->ac"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{dimension b of "ab->a" (size 3) is not in the result}}
%0 = partita.elementwise neg "ab->a"(%x) : (tensor<2x3xf32>) -> tensor<2xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{takes 2 operands, not 1}}
%0 = partita.elementwise add "ab->ab"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
%i = partita.iota : tensor<3xi64>
// expected-error @+1 {{mixes i64 and f32}}
%0 = partita.elementwise add "ab,b->ab"(%x, %i) : (tensor<2x3xf32>, tensor<3xi64>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{the result must be bool}}
%0 = partita.elementwise isnan "ab->ab"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{the indices are f32, not integers}}
%0 = partita.gather "ab,ac->ac"(%x, %x) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{has no axes "c"}}
%0 = partita.softmax "ab->ab"(%x) {axes = "c"} : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{requires attribute 'factors'}}
%0 = "partita.reshape"(%x) : (tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

%i = partita.iota : tensor<3xi64>
// expected-error @+1 {{needs floats, not i64}}
%0 = partita.softmax "a->a"(%i) {axes = "a"} : (tensor<3xi64>) -> tensor<3xi64>

// -----

%i = partita.iota : tensor<3xi64>
// expected-error @+1 {{2 elements from 0 in steps of -1 do not fit in 3}}
%0 = partita.slice "a->b"(%i) {start = 0, step = -1} : (tensor<3xi64>) -> tensor<2xi64>

// -----

%i = partita.iota : tensor<3xi64>
// expected-error @+1 {{cannot make 5 elements from 6}}
%0 = partita.concat "a,b->c"(%i, %i) : (tensor<3xi64>, tensor<3xi64>) -> tensor<5xi64>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 2, 3>} : tensor<2x3xf32>
// expected-error @+1 {{a window must be positive, and causal}}
%0 = partita.attention "ac,bc,bd->ad"(%x, %x, %x) {axes = "a", scale = 1.0, window = 2}
    : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>

// -----

// expected-error @+1 {{x: has the shape [5] but holds [2, 3]}}
%x = partita.input "x" {file_type = "f32", shape = array<i64: 5>} : tensor<2x3xf32>

// -----

// expected-error @+1 {{attribute 'file_type' failed to satisfy constraint: an element type}}
%x = partita.input "x" {file_type = "f8", shape = array<i64: 2, 3>} : tensor<2x3xf32>

// -----

// expected-error @+1 {{a tensor of shape [0] is empty}}
%0 = partita.iota : tensor<0xi64>

// -----

// expected-error @+1 {{needs dense values of type 'tensor<3xf32>'}}
%0 = partita.constant {value = dense<1.0> : tensor<2xf32>} : tensor<3xf32>

// -----

%x = partita.input "x" {file_type = "f32", shape = array<i64: 3>} : tensor<3xf32>
// expected-error @+1 {{has the unknown attribute centred}}
%0 = partita.norm "a->a"(%x) {axes = "a", epsilon = 0.1, centred} : (tensor<3xf32>) -> tensor<3xf32>

// -----

// expected-error @+1 {{w: has the unknown attribute ofset}}
%w = partita.parameter "w" {file_type = "f32", shape = array<i64: 3>, ofset = 8} : tensor<3xf32>
