// The reference workloads do no more work than docs/results.md says.

#include <algorithm>

#include "nlohmann/json.hpp"

#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

struct Budget {
  std::string workload;
  int launches;
  double gb;
};

class Workload : public CommandTest, public ::testing::WithParamInterface<Budget> {};

TEST_P(Workload, KeepsItsLaunchesAndTrafficAndSpillsNothing) {
  if (!hasCudaTarget()) GTEST_SKIP() << "Partita was built without CUDA";
  const Budget& budget = GetParam();
  const Outcome outcome =
      Process(at(""), {"python3", inSource("benchmarks/gpu/counts.py"), "-k", budget.workload,
                       "--partita", PARTITA_PROGRAM, "--nvcc", PARTITA_NVCC})
          .wait();
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto counts = nlohmann::json::parse(outcome.out);
  EXPECT_LE(counts["launches"], budget.launches);
  EXPECT_LE(counts["gb"], budget.gb);
  EXPECT_GT(counts["gb"], counts["least_gb"]);
  EXPECT_EQ(counts["spilled_bytes"], 0);
}

INSTANTIATE_TEST_SUITE_P(OnH100, Workload,
                         ::testing::Values(Budget{"gpt2", 348, 43.1},
                                           Budget{"llama-1b-train", 480, 121},
                                           Budget{"64x128", 101, 5.34}, Budget{"1x128", 101, 0.253},
                                           Budget{"decode-bf16", 84, 2.475},
                                           Budget{"decode-int4", 85, 0.815}),
                         [](const auto& each) {
                           std::string name = each.param.workload;
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace partita::testing
