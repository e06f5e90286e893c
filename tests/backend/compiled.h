#pragma once

#include "backend/backend.h"
#include "base/support/files.h"
#include "tests/support/graphs.h"

namespace partita::testing {

// A planned graph, partitioned and written as a program. A CUDA one runs on the CPU twin.
class Compiled {
 public:
  Compiled(mlir::ModuleOp graph, const backend::Options& options);

  const backend::Summary& summary() const { return summary_; }
  const std::filesystem::path& folder() const { return folder_.path(); }
  std::string source() const;

  // Builds the program once. Throws what it, or the build, prints if either fails.
  ir::NamedTensors run(const ir::NamedTensors& inputs, const std::string& environment = "");
  void callProgram(const std::vector<std::string>& arguments, const std::string& environment);

 private:
  void call(const std::vector<std::string>& words) const;
  void build();

  TemporaryFolder folder_;
  backend::Target target_;
  backend::Summary summary_;
  bool isBuilt_ = false;
};

// Whether the compiled graph gives what the interpreter gives before partitioning. The CUDA twin
// runs twice: in both orders of threads, and with and without the library's attention.
::testing::AssertionResult matchesInterpreter(mlir::ModuleOp graph, const ir::NamedTensors& inputs,
                                              const backend::Options& options,
                                              double tolerance = 2e-4);

// PARTITA_TEST_SEED moves on to other graphs, for a longer hunt.
std::mt19937 huntingSeed(int64_t stream);
// Several side by side, so that they share a build.
ir::NamedTensors buildRandomGraphs(Graph& all, int count, std::mt19937& random);

// For tests that run on both targets.
class OnTarget : public ::testing::TestWithParam<backend::Target> {
 public:
  static auto both() { return ::testing::Values(backend::Target::Cpu, backend::Target::Cuda); }
  static std::string name(const ::testing::TestParamInfo<backend::Target>& info) {
    return info.param == backend::Target::Cpu ? "Cpu" : "Cuda";
  }

 protected:
  static backend::Options options() { return {.target = GetParam()}; }
};

}  // namespace partita::testing
