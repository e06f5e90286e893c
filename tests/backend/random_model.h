#pragma once

#include "base/support/error.h"
#include "ir/dialect/types.h"
#include "tests/backend/compiled.h"

namespace partita::testing {

// A graph that is built op by op, with random inputs for it.
struct RandomModel {
  mlir::Value input(const Shape& shape, DType type = DType::F32) {
    const std::string name = concat("in", inputs.size());
    inputs[name] = randomTensor(type, shape, random, 1000);
    return b.cast(b.input(name, shape, type), type);
  }
  void output(mlir::Value value) { b.output(concat("out", outputs++), value, ir::dtypeOf(value)); }
  // An input would lie in memory as f32.
  mlir::Value widened(const Shape& shape) {
    return b.cast(b.constant(randomTensor(DType::BF16, shape, random)), DType::F32);
  }
  mlir::Value times(mlir::Value x, mlir::Value y) {
    return b.elementwise(ir::Function::Mul, {x, y});
  }
  // On CUDA a product's rows have a padded pitch.
  mlir::Value padded(int64_t rows, int64_t columns, DType type = DType::F32) {
    return b.matmul(input({rows, 2}, type), input({2, columns}, type));
  }
  std::string source(backend::Target target) {
    return Compiled(graph.module, {.target = target}).source();
  }

  Graph graph;
  ir::Builder& b = graph.builder;
  ir::NamedTensors inputs;
  std::mt19937 random{11};
  int outputs = 0;
};

}  // namespace partita::testing
