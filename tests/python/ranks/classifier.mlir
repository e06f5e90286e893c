// logits = relu(table[ids] . w1 + x) . w2, in sizes that no number of ranks divides evenly.
module {
  func.func @step() {
    %ids = partita.input "ids" {shape = array<i64: 7>, file_type = "i64"} : tensor<7xi64>
    %x = partita.input "x" {shape = array<i64: 7, 13>, file_type = "f32"} : tensor<7x13xf32>
    %table = partita.parameter "table" {shape = array<i64: 11, 5>, file_type = "f32"} : tensor<11x5xf32>
    %w1 = partita.parameter "w1" {shape = array<i64: 5, 13>, file_type = "f32"} : tensor<5x13xf32>
    %w2 = partita.parameter "w2" {shape = array<i64: 13, 17>, file_type = "f32"} : tensor<13x17xf32>
    %rows = partita.gather "ab,c->cb" (%table, %ids) {partita.name = "lookup"}
        : (tensor<11x5xf32>, tensor<7xi64>) -> tensor<7x5xf32>
    %up = partita.dot "ab,bc->ac" (%rows, %w1) {partita.name = "up"}
        : (tensor<7x5xf32>, tensor<5x13xf32>) -> tensor<7x13xf32>
    %sum = partita.elementwise add "ab,ab->ab" (%up, %x) {partita.name = "sum"}
        : (tensor<7x13xf32>, tensor<7x13xf32>) -> tensor<7x13xf32>
    %hidden = partita.elementwise relu "ab->ab" (%sum) {partita.name = "relu"}
        : (tensor<7x13xf32>) -> tensor<7x13xf32>
    %down = partita.dot "ab,bc->ac" (%hidden, %w2) {partita.name = "down"}
        : (tensor<7x13xf32>, tensor<13x17xf32>) -> tensor<7x17xf32>
    partita.output "logits" = %down {shape = array<i64: 7, 17>, file_type = "f32"} : tensor<7x17xf32>
    return
  }
}
