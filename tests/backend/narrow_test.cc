// Narrow weights give the interpreter's values in any layout, whatever reads them.

#include "gmock/gmock.h"

#include "base/program/manifest.h"
#include "ir/builder/experts.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "tests/backend/random_model.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using enum NarrowFormat;
using ::testing::HasSubstr;
using ::testing::Not;

class NarrowModel : public RandomModel {
 public:
  mlir::Value weight(const Shape& shape, const NarrowWeight& narrow) {
    std::vector<float> values;
    // Scales then differ from group to group.
    for (const double value : randomTensor(DType::F32, shape, random).reals())
      values.push_back(static_cast<float>(value * value * value / 8));
    return declare(shape, store(values), narrow);
  }

  mlir::Value fp8Blocks(int64_t rows, int64_t columns, int64_t side) {
    std::vector<uint8_t> codes(rows * columns);
    for (uint8_t& code : codes) code = random() % 0x40 | random() % 2 << 7;
    std::vector<float> scales(ceilDiv(rows, side) * ceilDiv(columns, side));
    for (float& scale : scales) scale = static_cast<float>(1 + random() % 9) / 8;
    return declare(
        {rows, columns}, store(codes),
        {columns, 1, None, NarrowFile{Fp8, rows, side, side, DType::F32, {store(scales)}}});
  }

  mlir::Value indices(const Shape& shape, int64_t limit) {
    const mlir::Value value = input(shape, DType::I64);
    inputs[ir::nameOf(value.getDefiningOp())] = randomTensor(DType::I64, shape, random, limit);
    return value;
  }

  void addReaders(NarrowFormat format) {
    const mlir::Value x = input({3, 96}), table = weight({14, 96}, {96, 1, format});
    output(b.dot("mk,nk->mn", x, table));
    output(b.dot("mn,nk->mk", input({5, 14}), table));
    output(b.take(table, indices({2, 3}, 14), 0, false));
    output(b.dot("nk,mk->nm", weight({6, 70}, {70, 1, format}), input({4, 70})));
    output(b.dot("mk,kn->mn", x, weight({96, 10}, {96, 10, format})));
    output(b.dot("mhd,nhd->mn", input({2, 4, 24}), weight({8, 4, 24}, {96, 1, format})));
    const mlir::Value heads = weight({3, 10, 64}, {64, 1, format});
    output(b.dot("mhk,hnk->mhn", input({2, 3, 64}), b.slice(heads, 1, 4, 6)));
    output(times(heads, input({64})));
    output(ir::groupedDot(b, "td,edf,tk->etf", x, weight({4, 96, 6}, {96, 6, format}),
                          ir::topK(b, input({3, 4}), 2)));
  }

 private:
  template <class Element>
  FilePlace store(const std::vector<Element>& elements) {
    const std::filesystem::path file = folder_.path() / std::to_string(files_++);
    writeFileAtomically(
        file, {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)});
    return {file.string()};
  }

  mlir::Value declare(const Shape& shape, const FilePlace& place, const NarrowWeight& narrow) {
    const mlir::Value value = b.parameter({concat("w", files_), shape, DType::F32, place.file});
    ir::setNarrow(value.getDefiningOp<ir::ParameterOp>(), narrow);
    return value;
  }

  TemporaryFolder folder_;
  int files_ = 0;
};

class NarrowWeights : public OnTarget {};

TEST_P(NarrowWeights, HaveTheSameValuesInAnyLayout) {
  NarrowModel model;
  for (const NarrowFormat format : {Int4, Int4, Int8, Fp8}) model.addReaders(format);
  for (const int64_t side : {64, 16, 5})
    model.output(model.b.dot("mk,nk->mn", model.input({2, 160}), model.fp8Blocks(70, 160, side)));
  const bool isCpu = GetParam() == backend::Target::Cpu;
  std::mt19937 random = huntingSeed(isCpu ? 1 : 2);
  assignRandomStrategies(model.graph.module, isCpu ? 6 : 4, random);
  EXPECT_TRUE(matchesInterpreter(model.graph.module, model.inputs, options()));
}

INSTANTIATE_TEST_SUITE_P(Both, NarrowWeights, OnTarget::both(), OnTarget::name);

TEST(NarrowProducts, ReadTheBytesOfJoinedWeights) {
  NarrowModel model;
  const mlir::Value x = model.input({3, 64});
  for (const NarrowFormat format : {Int4, Int8, Int4}) {
    const mlir::Value y = model.b.dot("mk,nk->mn", x, model.weight({10, 64}, {64, 1, format}));
    model.output(model.times(y, y));
  }
  const Compiled compiled(model.graph.module, {});
  EXPECT_THAT(compiled.source(), AllOf(HasSubstr(".n = 20"), Not(HasSubstr("widen"))));
  // Twenty rows of 32 + 4 bytes, and ten of 64 + 4, each padded to 16 and both to 256.
  EXPECT_EQ(parseManifest(readFile(compiled.folder() / "program.json")).weightBytes, 2048);
}

TEST(NarrowProducts, GatherBytesAlongRowsOrColumns) {
  for (const int dim : {0, 1}) {
    NarrowModel model;
    const mlir::Value weight = model.weight({8, 128}, {128, 1, Int4});
    model.output(model.b.dot("mk,nk->mn", model.input({3, 128}), weight));
    ir::setMesh(model.graph.module, {{2}});
    Layout held = Layout::whole(2);
    held.dims[dim] = {0};
    ir::setHeldLayout(weight.getDefiningOp(), held);
    EXPECT_THAT(model.source(backend::Target::Cpu), HasSubstr("allGather({0}, DType::I32"));
  }
}

}  // namespace
}  // namespace partita::testing
