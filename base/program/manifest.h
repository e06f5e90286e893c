#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/layout/dtype.h"
#include "base/layout/layout.h"
#include "base/layout/narrow.h"
#include "base/layout/shape.h"
#include "base/program/generation.h"
#include "base/program/training.h"
#include "base/schedules/pipeline.h"
#include "base/schedules/tasks.h"

namespace partita {

// Where a rank keeps its slice of a model's tensor: row-major and dense at that rank's extents.
struct PlacedTensor {
  std::string name;
  Shape shape;                  // As users see it.
  DType fileType = DType::F32;  // As users see it.
  Shape factors;                // The same elements in the same order; `layout` splits these.
  Layout layout;
  DType type = DType::F32;  // In the program's memory.
  int64_t offset = 0;       // In bytes, into its arena.
};

struct ProgramInput {
  PlacedTensor tensor;
  // If set, the input may be left out and then has this value throughout.
  std::optional<int64_t> fill;
  // Of a mask. While all masks have this value throughout, attention runs without them.
  std::optional<int64_t> neutral;
};

struct ProgramOutput {
  PlacedTensor tensor;
  // If not 0, the distance in elements between runs of the last factor.
  int64_t rowPitch = 0;
};

struct FilePlace {
  std::string file;
  int64_t offset = 0;

  bool operator==(const FilePlace&) const = default;
};

// A weight's files hold the codes of its rows, without padding. Each block of a matrix has a scale.
struct NarrowFile {
  NarrowFormat format = NarrowFormat::Fp8;
  int64_t matrixRows = 1, blockRows = 1, blockColumns = 1;
  DType scaleType = DType::F32;   // U8 stands for E8M0.
  std::vector<FilePlace> scales;  // One for each of the weight's own places.

  bool operator==(const NarrowFile&) const = default;
};

// A weight whose values are those of a narrow format. The tensor is [outer, columns, inner], and
// has outer * inner rows.
struct NarrowWeight {
  int64_t columns = 1, inner = 1;
  NarrowFormat rounding = NarrowFormat::None;  // What the values are rounded to as they load.
  std::optional<NarrowFile> file;

  NarrowFormat format() const {
    return rounding == NarrowFormat::None && file ? file->format : rounding;
  }
  bool operator==(const NarrowWeight&) const = default;
};

struct ProgramWeight {
  PlacedTensor tensor;
  // The whole tensor lies row-major in `file` (relative to the compiled folder) from `fileOffset`.
  // With no file it is drawn from the seed, the name and each element's global index.
  std::string file;
  int64_t fileOffset = 0;
  Initializer initializer = Initializer::Normal;
  double deviation = 0.02;
  WeightRole role = WeightRole::Frozen;
  // With a pitch, the slice lies in this many equal runs that start so many elements apart, between
  // those of other weights.
  int64_t rows = 1, rowPitch = 0;
  // Whether it is many tensors on disk (base/program/stacked_name.h). `file` and `fileOffset` are
  // then the first one's, and the others follow here.
  bool isStacked = false;
  std::vector<FilePlace> laterMembers;
  std::optional<NarrowWeight> narrow;
  // If these are narrow, the arena holds the slice's rows so, and not as `tensor.type`. Each starts
  // with the group that has the slice's first column.
  NarrowRows heldRows;
};

// See base/program/training.h for a training step's inputs and outputs.
struct ProgramTraining {
  Loss loss = Loss::Mse;
  Optimizer optimizer = Optimizer::AdamW;
  int64_t microbatches = 1;  // The step loops over them itself.
  int64_t classes = 0;       // Labels must be below this; 0 for MSE.
  bool mayPad = false;       // Whether padding rows leave the real ones' loss alone.
  bool scalesLoss = false;   // If so, a gradient that is not finite is no error.
  // The model's parameters that the step does not change, whole and in their files' types, whether
  // or not it holds them. A checkpoint of the model needs them too.
  std::vector<ProgramWeight> untrained;
};

// A lookup whose index comes from the inputs. A kernel that meets an index outside the table
// stores it in the int64 at `offset` of the activations, which is otherwise 0.
struct IndexCheck {
  std::string op;
  std::vector<std::string> inputs;  // Those that the index is computed from.
  int64_t size = 0;
  int64_t offset = 0;
};

// One tensor of a message.
struct MessagePart {
  DType type = DType::F32;
  int64_t offset = 0, bytes = 0;  // Within the message.
};

// A rank trades each message with the rank that has its place in the neighbouring chunk's stage.
// base/program/manifest_stages.h says where each microbatch's slots lie.
struct ProgramChunk {
  BySlot<int64_t> bytes;  // The same on all ranks, so those of the largest slice.
  // Of the messages that arrive, for a rehearsal, which makes them up.
  std::vector<MessagePart> forwardParts, backwardParts;
};

// Stages that reduce among themselves. Ascending.
using StageGroup = std::vector<int64_t>;

// What the runtime must know about a generated step: a compiled folder's `program.json`. With
// several stages it lists the whole model's tensors once each, at offset -1, and `stages` has a
// manifest of what each stage's ranks hold.
struct Manifest {
  Mesh mesh;
  std::vector<ProgramInput> inputs;    // In the activations; the step never overwrites them.
  std::vector<ProgramOutput> outputs;  // In the activations.
  std::vector<ProgramWeight> weights;  // In the weights.
  std::vector<IndexCheck> indexChecks;
  std::vector<Axes> groups;  // Every group of ranks that a collective uses.
  int64_t weightBytes = 0;
  int64_t activationBytes = 0;
  // If not 0, the first dimension of every input and output, whose rows do not affect each other.
  int64_t batchRows = 0;
  uint64_t weightSeed = 0;
  bool cudaGraphs = true;
  std::optional<ProgramTraining> training;
  std::optional<ProgramGeneration> generation;

  Pipeline pipeline;                      // Only with several stages.
  std::vector<Manifest> stages;           // Likewise.
  std::vector<ProgramChunk> chunks;       // A stage's own, in order.
  std::vector<StageGroup> stageGroups;    // Those that a stage reduces in.
  int64_t slotOffset = 0, slotBytes = 0;  // The part of its activations that its chunks share.

  int64_t stageCount() const { return stages.empty() ? 1 : std::ssize(stages); }
  int64_t rankCount() const { return stageCount() * mesh.deviceCount(); }
  int64_t stageOf(int64_t rank) const { return rank / mesh.deviceCount(); }
  int64_t rankInStage(int64_t rank) const { return rank % mesh.deviceCount(); }
  int64_t rankOf(int64_t stage, int64_t place) const { return stage * mesh.deviceCount() + place; }
  const Manifest& ofStage(int64_t stage) const { return stages.empty() ? *this : stages[stage]; }
  const Manifest& ofRank(int64_t rank) const { return ofStage(stageOf(rank)); }
  const ProgramChunk& chunk(int64_t index) const {
    return stages[pipeline.stageOf(index)].chunks[index / pipeline.stages];
  }
};

// The manifest of several stages. The names are the model's, in its order. Fails unless the
// schedule is sound and the stages' messages fit it and each other.
Manifest joinStages(const Pipeline& pipeline, std::vector<Manifest> stages,
                    const std::vector<std::string>& inputs,
                    const std::vector<std::string>& outputs);

// Among inputs or outputs. Null if there is none.
template <class Entry>
const Entry* findTensor(const std::vector<Entry>& entries, std::string_view name) {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return entry.tensor.name == name; });
  return found == entries.end() ? nullptr : &*found;
}

std::string toJson(const Manifest& manifest);
Manifest parseManifest(std::string_view json);

std::string toJson(const NarrowWeight& narrow);
NarrowWeight parseNarrowWeight(std::string_view json, std::string_view where);

}  // namespace partita
