// CPU kernels that are large enough for threads to share, with tiles that end short.

#include "gmock/gmock.h"

#include "ir/dialect/annotations.h"
#include "tests/backend/random_model.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Function;

class CpuTiles : public ::testing::Test, public RandomModel {
 protected:
  void expectOneResultOnAnyThreads() {
    const ir::NamedTensors expected = ir::interpret(graph.module, inputs);
    Compiled compiled(graph.module, {.target = backend::Target::Cpu});
    EXPECT_THAT(compiled.source(), ::testing::HasSubstr("inParallel("));
    const auto runOn = [&](int threads) {
      return compiled.run(inputs, concat("OPENBLAS_NUM_THREADS= OMP_NUM_THREADS=", threads));
    };
    const ir::NamedTensors alone = runOn(1);
    EXPECT_TRUE(areClose(alone, expected, 2e-5));
    for (const int threads : {2, 3}) EXPECT_TRUE(areClose(runOn(threads), alone, 0)) << threads;
  }
};

TEST_F(CpuTiles, GiveTheSameBitsOnAnyThreads) {
  output(b.elementwise(Function::Tanh, {input({40003})}));
  output(times(input({7, 3, 1201}), input({3, 1})));
  output(b.transpose(input({3, 131, 77}), {0, 2, 1}));
  output(b.transpose(input({9001, 3}), {1, 0}));
  output(b.take(input({1000, 67}), input({401}, DType::I64), 0, false));
  output(b.cumsum(input({83, 301}), 1));
  output(b.norm({input({301, 83}), input({83}), input({83})}, {1}, 1e-5, true));
  // Few long rows, many neighbouring rows, and few of those.
  output(b.softmax(input({2, 33001}), {1}));
  output(b.softmax(input({19, 1501}), {0}));
  output(b.softmax(input({2003, 21}), {0}, true));
  output(b.reduce(Combiner::Sum, input({31, 5, 1103}), {0, 2}));
  expectOneResultOnAnyThreads();
}

TEST_F(CpuTiles, TakeUnevenAndEmptySlices) {
  ir::setMesh(graph.module, {{3}});
  const auto addSplit = [&](const Shape& shape, int64_t split) {
    const mlir::Value result = b.elementwise(Function::Add, {input(shape), input({shape.back()})});
    ir::Strategy strategy(shape.size());
    strategy[ir::factorMapOf(result.getDefiningOp()).operands[0][split]] = {0};
    ir::setStrategy(result.getDefiningOp(), strategy);
    output(result);
  };
  addSplit({2, 12289}, 0);
  addSplit({3, 12289}, 1);
  addSplit({385, 100}, 0);
  mlir::ModuleOp module = graph.module;
  for (ir::FactorOp op : ir::bodyOf(module).getOps<ir::FactorOp>()) {
    if (!ir::strategyOf(op)) ir::setStrategy(op, ir::Strategy(op.factorRule().sizes.size()));
  }
  expectOneResultOnAnyThreads();
}

}  // namespace
}  // namespace partita::testing
