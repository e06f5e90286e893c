// Tensors that a CPU step reads and writes in its caller's memory, if nothing speaks against it:
// `twin` and `same` share their buffers, and the second of two ranks has a row less.
module {
  func.func @step() {
    %x = partita.input "x" {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    %y = partita.input "y" {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    %w = partita.parameter "w" {shape = array<i64: 64, 64>, file_type = "f32"} : tensor<64x64xf32>
    %first = partita.dot "ab,bc->ac" (%x, %w) {partita.name = "first"}
        : (tensor<4099x64xf32>, tensor<64x64xf32>) -> tensor<4099x64xf32>
    %second = partita.dot "ab,bc->ac" (%first, %w) {partita.name = "second"}
        : (tensor<4099x64xf32>, tensor<64x64xf32>) -> tensor<4099x64xf32>
    %scaled = partita.elementwise mul "ab,ab->ab" (%second, %y) {partita.name = "scaled"}
        : (tensor<4099x64xf32>, tensor<4099x64xf32>) -> tensor<4099x64xf32>
    %sum = partita.elementwise add "ab,ab->ab" (%x, %y) {partita.name = "sum"}
        : (tensor<4099x64xf32>, tensor<4099x64xf32>) -> tensor<4099x64xf32>
    partita.output "first" = %first {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    partita.output "scaled" = %scaled {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    partita.output "sum" = %sum {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    partita.output "twin" = %sum {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    partita.output "same" = %y {shape = array<i64: 4099, 64>, file_type = "f32"} : tensor<4099x64xf32>
    return
  }
}
