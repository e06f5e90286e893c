// y = relu(x . w1) . w2, with the hidden dimension pinned to two devices:
//   partita verify examples/mlp.mlir --devices 2 --random-weights 1
module attributes {partita.pins = ["up=((1,1),(1,2))", "down=((1,2),(2,1))"]} {
  func.func @step() {
    %x = partita.input "x" {shape = array<i64: 8, 16>, file_type = "f32"} : tensor<8x16xf32>
    %w1 = partita.parameter "w1" {shape = array<i64: 16, 64>, file_type = "f32"} : tensor<16x64xf32>
    %w2 = partita.parameter "w2" {shape = array<i64: 64, 16>, file_type = "f32"} : tensor<64x16xf32>
    %up = partita.dot "ab,bc->ac" (%x, %w1) {partita.name = "up"}
        : (tensor<8x16xf32>, tensor<16x64xf32>) -> tensor<8x64xf32>
    %hidden = partita.elementwise relu "ab->ab" (%up) {partita.name = "relu"}
        : (tensor<8x64xf32>) -> tensor<8x64xf32>
    %down = partita.dot "ab,bc->ac" (%hidden, %w2) {partita.name = "down"}
        : (tensor<8x64xf32>, tensor<64x16xf32>) -> tensor<8x16xf32>
    partita.output "y" = %down {shape = array<i64: 8, 16>, file_type = "f32"} : tensor<8x16xf32>
    return
  }
}
