#include "gmock/gmock.h"

#include "base/support/files.h"
#include "tests/runtime/core/process.h"

namespace partita::testing {
namespace {

using ::testing::HasSubstr;

Outcome checkLayers(const std::string& file, const std::string& text) {
  const TemporaryFolder root;
  create_directories((root.path() / file).parent_path());
  writeFileAtomically(root.path() / file, text);
  return Process(root.path(), {CMAKE_PROGRAM, "-DROOT=" + root.path().string(), "-P",
                               PARTITA_SOURCE_DIR "/cmake/Layers.cmake"})
      .wait();
}

TEST(Layers, LetAFileIncludeWhatLiesBelowIt) {
  const Outcome outcome = checkLayers("passes/normalize/a.cc", R"(#include <vector>
#include "ir/dialect/dialect.h"
#include "mlir/IR/Builders.h")");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Layers, RefuseAnIncludeThatGoesTheWrongWay) {
  for (const auto& [file, header] :
       {std::pair<std::string, std::string>("ir/ops/a.cc", "passes/normalize/normalize.h"),
        {"base/support/a.h", "base/tensors/convert.h"},
        {"runtime/kernels/a.cuh", "mlir/IR/Builders.h"},
        {"strategy/solver/a.cc", "../plan/plan.h"},
        {"ir/ops/a.cc", "ir/../compiler/driver/job.h"},
        {"include/partita/a.h", "base/support/error.h"},
        {"compiler/driver/a.cc", "tests/support/graphs.h"}}) {
    for (const std::string& spelt : {'"' + header + '"', '<' + header + '>'}) {
      const Outcome outcome = checkLayers(file, "#pragma once\n#  include " + spelt + "\n");
      EXPECT_NE(outcome.status, 0) << file << " " << spelt;
      EXPECT_THAT(outcome.err, HasSubstr(file + " includes " + header));
    }
  }
}

TEST(Layers, RefuseAFolderThatHasNoPlace) {
  EXPECT_THAT(checkLayers("runtime/misc/a.cc", "").err, HasSubstr("is in no layer"));
}

}  // namespace
}  // namespace partita::testing
