// The CPU rearranges a weight only if all its readers know of that.

#include "gmock/gmock.h"

#include "tests/backend/random_model.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

struct WeightModel : RandomModel {
  // With a product that reads it first, and so packs it if it may.
  mlir::Value weight(int64_t rows, int64_t columns, bool sumsRows = false) {
    const auto drawn = randomTensor(DType::F32, {rows, columns}, random).reals();
    const std::vector<float> values(drawn.begin(), drawn.end());
    const std::string name = concat("w", outputs), file = folder.path() / name;
    writeFileAtomically(
        file, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    const mlir::Value value = b.parameter({name, {rows, columns}, DType::F32, file});
    output(
        b.dot(sumsRows ? "mk,kn->mn" : "mk,nk->mn", input({3, sumsRows ? rows : columns}), value));
    return value;
  }
  void lookUp(mlir::Value table) { output(b.take(table, input({2, 5}, DType::I64), 0, false)); }

  void addPackable() {
    weight(50, 36);
    weight(36, 50, true);
    lookUp(weight(4099, 66));
  }

  void addUnpackable() {
    const mlir::Value scaled = weight(50, 36), both = weight(50, 36);
    output(times(scaled, input({36})));
    output(b.dot("mn,nk->mk", input({2, 50}), both));
    lookUp(weight(4099, 66, true));
  }

  TemporaryFolder folder;
};

TEST(Packing, IsAllowedForWeightsThatOnlyProductsAndLookupsRead) {
  WeightModel packable, unpackable;
  packable.addPackable();
  const std::string source = packable.source(backend::Target::Cpu);
  EXPECT_EQ(llvm::StringRef(source).count("mayPackB"), 3);
  EXPECT_THAT(source, HasSubstr("step.widen"));
  unpackable.addUnpackable();
  EXPECT_THAT(unpackable.source(backend::Target::Cpu), Not(HasSubstr("mayPackB")));
}

TEST(Packing, KeepsTheValuesInAnyLayout) {
  for (const int devices : {1, 3}) {
    WeightModel model;
    for (int copy = 0; copy < devices; ++copy) model.addPackable();
    model.addUnpackable();
    std::mt19937 random = huntingSeed(devices);
    assignRandomStrategies(model.graph.module, devices, random);
    EXPECT_TRUE(matchesInterpreter(model.graph.module, model.inputs, {}));
  }
}

}  // namespace
}  // namespace partita::testing
