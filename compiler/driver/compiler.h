#pragma once

// The commands that plan, compile and verify. Each makes a Job (job.h) and takes it to its end.
// A refused input or call is InvalidArgument; a failed build or run is Internal.

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "compiler/driver/notes.h"
#include "strategy/options/options.h"
#include "strategy/plan/plan.h"

namespace partita {

struct Call {
  std::filesystem::path model;  // An .onnx, .pt2 or .mlir file, or a Hugging Face folder.
  OptionWords options;
  Notes note = ignoreNote;
};

struct PlanReport {
  Plan plan;
  std::optional<Plan> inBf16;  // The same strategies, costed again.
};

// With `compareWithBf16`, an f32 plan for GPUs comes with `inBf16`.
absl::StatusOr<PlanReport> plan(const Call& call, bool compareWithBf16 = false);

struct Compilation {
  Plan plan;
  Target target = Target::Cpu;
  // What one step does on a rank.
  int64_t kernels = 0;   // Distinct generated kernels.
  int64_t launches = 0;  // Kernels and library calls.
  int64_t collectives = 0;
  int64_t weightBytes = 0;
  int64_t activationBytes = 0;
};

// `folder` must be absent, empty, or an earlier compiled folder with nothing added. Unless the call
// succeeds, nothing changes. SIGTERM, SIGINT and SIGHUP wait until it has cleaned up.
absl::StatusOr<Compilation> compile(const Call& call, const std::filesystem::path& folder,
                                    bool build = true);

// The executable of a compiled folder.
absl::StatusOr<std::filesystem::path> programIn(const std::filesystem::path& folder);

// One tensor of a plan's run, against the same tensor on one device.
struct Comparison {
  std::string name;
  Shape shape;
  // The largest difference over the largest value. Infinite for a NaN on either side.
  double error = 0;
  double tolerance = 0;  // 0 for integers.
  // The element that differs most, and its values.
  int64_t worst = 0;
  double planned = 0;
  double onOneDevice = 0;

  bool agrees() const { return error <= tolerance; }
  bool isNanInBoth() const;
};

struct Verification {
  Plan plan;
  std::vector<Comparison> outputs;
  // If an output differs: the first op whose result does. There is none if the programs agree once
  // they store every op's result. In training, if the loss agrees: the first gradient that differs.
  std::optional<Comparison> firstDifference;

  bool agrees() const;
};

// Runs the plan and a one-device program, on `inputs` or on seeded random ones.
absl::StatusOr<Verification> verify(const Call& call,
                                    const std::optional<std::filesystem::path>& inputs = {});

// Something that compiling or running needs.
struct Requirement {
  std::string name;
  std::string found;    // Where or what it is; empty if it is missing.
  std::string without;  // What its absence rules out, and how to get it.
};

absl::StatusOr<std::vector<Requirement>> examineMachine();

}  // namespace partita
