// Run on six ranks. Each round passes a checkpoint through several programs of one random model,
// which differ in stages, device count, layouts, factors and type, and checks every bit in each.

#include <iostream>
#include <map>
#include <set>

#include "base/checkpoints/reader.h"
#include "base/support/files.h"
#include "tests/runtime/checkpoints/job.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int kRounds = 12, kProgramsInRound = 4;

struct Model {
  std::vector<Shape> trained;
  Shape frozen, unused;
};

Manifest randomProgram(std::mt19937& random, const Model& model) {
  const std::vector<Shape> meshes = {{}, {}, {2}, {2}, {3}, {3}, {2, 2}, {5}, {2, 3}, {3, 2}};
  Manifest manifest{.mesh = {meshes[below(random, std::ssize(meshes))]}};
  const DType type = std::vector{DType::F32, DType::BF16, DType::F16}[below(random, 3)];
  const auto add = [&](const std::string& name, WeightRole role, const Shape& shape, DType held) {
    ProgramWeight& weight = manifest.weights.emplace_back(weightOf(name, role, shape, held));
    weight.tensor.factors = randomFactors(random, elementCount(shape));
    weight.tensor.layout = randomLayout(random, manifest.mesh, std::ssize(weight.tensor.factors));
  };
  for (size_t layer = 0; layer < model.trained.size(); ++layer) {
    const std::string name = concat("layer.", layer);
    add(name, WeightRole::Parameter, model.trained[layer], type);
    if (type != DType::F32) add(name, WeightRole::Master, model.trained[layer], DType::F32);
    add(name, WeightRole::FirstMoment, model.trained[layer], DType::F32);
    add(name, WeightRole::SecondMoment, model.trained[layer], DType::F32);
  }
  add(training::kUpdates, WeightRole::Counter, {}, DType::I64);
  add("frozen", WeightRole::Frozen, model.frozen, type);
  manifest.training.emplace().untrained = {weightOf("frozen", WeightRole::Frozen, model.frozen),
                                           weightOf("unused", WeightRole::Frozen, model.unused)};
  return manifest;
}

// Each weight lies on any stage, or is tied across two. All have the counter.
Manifest inStages(std::mt19937& random, Manifest whole, int64_t count) {
  if (count == 1) return whole;
  whole.stages.resize(count, {.mesh = whole.mesh});
  std::map<std::string, std::set<int64_t>> holders;
  for (const ProgramWeight& weight : whole.weights) {
    std::set<int64_t>& stages = holders[weight.tensor.name];
    if (stages.empty()) stages = {below(random, count), below(random, count)};
    for (int64_t stage = 0; stage < count; ++stage) {
      if (weight.role != WeightRole::Counter && !stages.contains(stage)) continue;
      whole.stages[stage].weights.push_back(weight);
    }
  }
  return whole;
}

std::vector<float> valuesOf(const ProgramWeight& weight) {
  if (weight.role == WeightRole::Counter) return {77};
  const int64_t count = elementCount(weight.tensor.shape);
  if (weight.role == WeightRole::Frozen) return ramp(count, 0);
  const auto kind = static_cast<float>(std::max(weight.role, WeightRole::Master));
  return ramp(count, kind + 8 * std::stof(weight.tensor.name.substr(6)));
}

void checkUntrained(const fs::path& checkpoint, const std::string& name, SavedRole role) {
  CheckpointReader reader(checkpoint);
  const SavedTensor& saved = *reader.find(name, role);
  const int64_t count = elementCount(saved.shape);
  std::vector<float> values(count);
  if (saved.role != role || saved.type != DType::F32) fail(name, " has another role or type");
  reader.read(saved, Slice::whole(count), {0, count}, reinterpret_cast<std::byte*>(values.data()));
  if (values != ramp(count, 0)) fail(name, " was not saved exactly");
}

void runProgram(const runtime::Ranks& ranks, const Manifest& manifest, bool isFirst,
                const fs::path& checkpoint) {
  Job job(ranks, manifest, checkpoint.parent_path());
  if (!isFirst) job.checkpoints.resume(checkpoint);
  for (const ProgramWeight& weight : job.own().weights) {
    if (isFirst) job.set(weight.tensor.name, weight.role, valuesOf(weight));
    if (!job.holds(weight.tensor.name, weight.role, valuesOf(weight))) {
      fail(weight.tensor.name, " differs on rank ", ranks.rank());
    }
  }
  job.checkpoints.checkTarget({checkpoint});
  job.checkpoints.save({checkpoint}, "{}");
  checkUntrained(checkpoint, "frozen", SavedRole::Frozen);
  checkUntrained(checkpoint, "unused", SavedRole::Unused);
}

void runRound(const runtime::Ranks& world, const fs::path& folder, int seed) {
  std::mt19937 random(seed);
  const auto randomShape = [&] { return Shape{1 + below(random, 48), 1 + below(random, 90)}; };
  Model model{{{}, {0, 3}, {5}}, randomShape(), randomShape()};
  while (model.trained.size() < 13) model.trained.push_back(randomShape());
  for (int program = 0; program < kProgramsInRound; ++program) {
    Manifest manifest = randomProgram(random, model);
    // Only the first program's folder has the untrained parameters' values.
    if (program == 0) manifest.weights.back().file = manifest.training->untrained[1].file = "ramp";
    const int64_t stages = 1 + below(random, world.count() / manifest.mesh.deviceCount());
    manifest = inStages(random, std::move(manifest), stages);
    const bool takesPart = world.rank() < manifest.rankCount();
    MPI_Comm members = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, takesPart ? 0 : MPI_UNDEFINED, world.rank(), &members);
    if (!takesPart) continue;
    runProgram(runtime::Ranks(members), manifest, program == 0, folder / concat("round-", seed));
    MPI_Comm_free(&members);
  }
}

// Only the last rank reads the damaged shard, and every rank must hear of it.
void checkSharedRefusal(const runtime::Ranks& world, const fs::path& folder) {
  Manifest manifest{.mesh = {{world.count()}},
                    .weights = {weightOf("w", WeightRole::Parameter, {600})}};
  manifest.weights[0].tensor.layout.dims[0] = {0};
  Job job(world, manifest, folder);
  job.checkpoints.save({folder / "damaged"}, "{}");
  world.together([&] {
    if (!world.isRoot()) return;
    const fs::path shard = folder / "damaged/shards-1/rank-00005.safetensors";
    std::string bytes = readFile(shard);
    bytes[bytes.size() - 100] ^= 1;
    writeFileAtomically(shard, bytes);
  });
  try {
    job.checkpoints.resume(folder / "damaged");
  } catch (const runtime::SharedError& error) {
    if (std::strstr(error.what(), "rank-00005.safetensors: is damaged")) return;
  }
  fail("rank ", world.rank(), " was not told of the damage");
}

void run(const fs::path& folder) {
  const runtime::Ranks world(MPI_COMM_WORLD);
  world.together([&] {
    const std::vector<float> values = ramp(5000, 0);
    if (!world.isRoot()) return;
    writeFileAtomically(folder / "ramp",
                        {reinterpret_cast<const char*>(values.data()), values.size() * 4});
  });
  for (int seed = 0; seed < kRounds; ++seed) runRound(world, folder, seed);
  checkSharedRefusal(world, folder);
  if (world.isRoot()) std::cout << "passed\n";
}

}  // namespace
}  // namespace partita

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    partita::run(".");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
