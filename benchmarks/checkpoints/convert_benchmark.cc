// Times `partita checkpoint convert` beside `cp -r`, on 4 GiB of a transformer's training state.
//
//   convert_benchmark FOLDER [RUNS]
//
// FOLDER is on the disk to measure, and needs 9 GiB. The exit status is 1 if a conversion takes
// 256 MiB, or over 3 times as long as a copy that is synced as a conversion is.

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <random>

#include "base/checkpoints/writer.h"
#include "base/support/error.h"
#include "strategy/formats/checkpoint.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kLayers = 24, kWidth = 1024, kHeads = 16, kVocabulary = 55040;
constexpr int64_t kMostBytes = int64_t{256} << 20;
constexpr double kMostRatio = 3;

struct Parameter {
  std::string name;
  int64_t layer;
  Shape shape, factors;
  size_t tensorFactor, zeroFactor;  // Those that tensor parallelism and ZeRO split.
};

std::vector<Parameter> parameters() {
  std::vector<Parameter> all = {{"wte", 0, {kVocabulary, kWidth}, {kVocabulary, kWidth}, 0, 1}};
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    const auto add = [&](const char* name, const Shape& shape, size_t tensor, size_t zero) {
      all.push_back({concat("h.", layer, ".", name), layer, shape, shape, tensor, zero});
    };
    add("qkv", {kWidth, 3 * kWidth}, 2, 0);
    all.back().factors = {kWidth, 3, kHeads, kWidth / kHeads};
    add("out", {kWidth, kWidth}, 0, 1);
    add("up", {kWidth, 4 * kWidth}, 1, 0);
    add("up_bias", {4 * kWidth}, 0, 0);
    add("down", {4 * kWidth, kWidth}, 0, 1);
  }
  return all;
}

struct Recipe {
  std::string name;
  Pipeline pipeline;
  int zeroAxes, tensorAxes;  // Each of two devices.
};

Plan planOf(const Recipe& recipe) {
  Plan plan{.mesh = {Shape(recipe.zeroAxes + recipe.tensorAxes, 2)},
            .pipeline = recipe.pipeline,
            .dtype = DType::BF16,
            .training = TrainingJob()};
  for (const Parameter& parameter : parameters()) {
    const Shape slices(parameter.shape.size(), 1);
    PlannedTensor tensor{parameter.name, parameter.shape, slices, parameter.factors,
                         Layout::whole(parameter.factors.size())};
    for (int axis = 0; axis < recipe.tensorAxes; ++axis) {
      tensor.layout.dims[parameter.tensorFactor].push_back(recipe.zeroAxes + axis);
    }
    tensor.stages = {plan.pipeline.stageOf(parameter.layer * plan.pipeline.chunks() / kLayers)};
    tensor.isTrained = true;
    tensor.optimizerSlices = slices;
    tensor.optimizerLayout = tensor.layout;
    for (int axis = 0; axis < recipe.zeroAxes; ++axis) {
      tensor.optimizerLayout.dims[parameter.zeroFactor].push_back(axis);
    }
    plan.parameters.push_back(std::move(tensor));
  }
  return plan;
}

// As one device would. Returns its size.
int64_t saveWhole(const fs::path& folder) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto noise = [&](int64_t, int64_t count, std::byte* into) {
    std::generate_n(reinterpret_cast<uint32_t*>(into), count, std::ref(random));
  };
  std::vector<SliceToSave> slices;
  for (const Parameter& parameter : parameters()) {
    for (const SavedRole role :
         {SavedRole::Parameter, SavedRole::FirstMoment, SavedRole::SecondMoment}) {
      const Shape& shape = parameter.shape;
      slices.push_back(
          {{parameter.name, role, shape, DType::F32, DType::F32, shape}, wholeBox(shape), noise});
    }
  }
  CheckpointUpdate update(folder);
  CheckpointIndex index;
  index.add(writeShard(update.files(), 0, std::move(slices)));
  update.commit(index);
  return index.shards[0].bytes;
}

struct Cost {
  double seconds = 0;
  int64_t residentBytes = 0;
};

Cost measure(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  std::cout.flush();
  const auto start = std::chrono::steady_clock::now();
  const pid_t child = fork();
  if (child == 0) {
    if (freopen("/dev/null", "w", stdout)) execvp(arguments[0], arguments.data());
    _exit(127);
  }
  int status = -1;
  rusage usage = {};
  if (child < 0 || wait4(child, &status, 0, &usage) < 0 || status != 0) fail(words[0], " failed");
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return {time.count(), usage.ru_maxrss * 1024};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Leaves the result in place of `source`, and returns whether it kept within the limits.
bool compare(const fs::path& source, const Recipe& recipe, int runs) {
  const fs::path target = source.parent_path() / "new", plan = source.parent_path() / "plan";
  saveStrategyCheckpoint(planOf(recipe), plan);
  std::vector<double> copies, syncedCopies, conversions;
  int64_t residentBytes = 0;
  const auto clear = [&] {
    remove_all(target);
    measure({"sync", "-f", source});
  };
  for (int run = 0; run < runs; ++run) {
    clear();
    copies.push_back(measure({"cp", "-r", "--reflink=never", source, target}).seconds);
    syncedCopies.push_back(copies.back() + measure({"sync", "-f", target}).seconds);
    clear();
    const Cost cost =
        measure({PARTITA_PROGRAM, "checkpoint", "convert", source, "--to", plan, "-o", target});
    conversions.push_back(cost.seconds);
    residentBytes = std::max(residentBytes, cost.residentBytes);
  }
  remove_all(source);
  rename(target, source);
  const double seconds = median(conversions), ratio = seconds / median(syncedCopies);
  std::cout << "to " << recipe.name << ": " << seconds << " s in " << formatBytes(residentBytes)
            << "; cp " << median(copies) << " s (" << seconds / median(copies) << "x); cp and sync "
            << median(syncedCopies) << " s (" << ratio << "x)\n";
  return residentBytes < kMostBytes && ratio <= kMostRatio;
}

bool run(const fs::path& parent, int runs) {
  const TemporaryFolder folder(parent);
  const fs::path checkpoint = folder.path() / "checkpoint";
  std::cout << std::fixed << std::setprecision(2) << formatBytes(saveWhole(checkpoint))
            << " from 1 device, converted in turn; medians of " << runs << '\n';
  const Recipe recipes[] = {{"4 stages x 2 virtual, ZeRO 2-way", {4, 2}, 1, 0},
                            {"tensor 8-way", {}, 0, 3},
                            {"2 stages, ZeRO 8-way, tensor 4-way", {2}, 3, 2},
                            {"1 device", {}, 0, 0}};
  bool holds = true;
  for (const Recipe& recipe : recipes) holds &= compare(checkpoint, recipe, runs);
  return holds;
}

}  // namespace
}  // namespace partita

int main(int argc, char** argv) {
  try {
    const int runs = argc == 3 ? std::stoi(argv[2]) : 3;
    if (argc < 2 || argc > 3 || runs < 1) partita::refuse("usage: convert_benchmark FOLDER [RUNS]");
    return partita::run(argv[1], runs) ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 2;
  }
}
