#include "runtime/core/session.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/layout/box_copy.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/inputs.h"

namespace partita::runtime {
namespace {

template <class Work>
auto catchErrors(const Work& work) -> Result<decltype(work())> {
  try {
    return work();
  } catch (const SharedError& error) {
    return Failure{error.kind(), error.what(), true};
  } catch (const std::exception&) {
    const Error error = currentError();
    return Failure{error.kind(), error.what(), false};
  }
}

// A rank's slice of an output, dense and in the type that users see.
std::vector<std::byte> downloadSlice(Device& device, const std::byte* activations,
                                     const ProgramOutput& output, const Shape& extents) {
  const PlacedTensor& tensor = output.tensor;
  const int64_t count = elementCount(extents), width = byteWidth(tensor.type);
  std::vector<std::byte> stored(pitchedCount(extents, output.rowPitch) * width);
  device.download(stored.data(), activations + tensor.offset, std::ssize(stored));
  if (std::ssize(stored) > count * width) {
    const int64_t rowBytes = extents.back() * width;
    for (int64_t row = 1; row < count / extents.back(); ++row) {
      std::memmove(&stored[row * rowBytes], &stored[row * output.rowPitch * width], rowBytes);
    }
    stored.resize(count * width);
  }
  if (tensor.type == tensor.fileType) return stored;

  std::vector<std::byte> converted(count * byteWidth(tensor.fileType));
  const auto misfit =
      convertElements(tensor.type, stored.data(), tensor.fileType, converted.data(), count);
  if (misfit) {
    fail("output ", printable(tensor.name), " holds ",
         elementToString(tensor.type, stored.data(), *misfit), ", which does not fit in ",
         nameOf(tensor.fileType));
  }
  return converted;
}

}  // namespace

void requireRunnable(const Manifest& manifest) {
  if (manifest.generation) {
    refuse("this model was compiled for `generate`; to `run` it, compile it without --generate");
  }
  if (!manifest.training || manifest.training->optimizer == Optimizer::None) return;
  refuse("this model was compiled for `train`; to `run` it, compile it without --train, and give ",
         "--weights CKPT for trained weights");
}

Session::Session(const CompiledFolder& folder, MPI_Comm communicator, NoteSink note,
                 const std::optional<std::filesystem::path>& checkpoint)
    : note_(std::move(note)), loaded_(folder, communicator, {checkpoint}, note_, requireRunnable) {}

Result<std::unique_ptr<Session>> Session::load(
    const CompiledFolder& folder, MPI_Comm communicator, const NoteSink& note,
    const std::optional<std::filesystem::path>& checkpoint) {
  return catchErrors([&] {
    return std::unique_ptr<Session>(new Session(folder, communicator, note, checkpoint));
  });
}

int64_t Session::bind(std::vector<HostTensor>& inputs) {
  const int64_t rowsPerStep = std::max<int64_t>(manifest_.batchRows, 1);
  int64_t rows = rowsPerStep;
  ranks_.together([&] {
    if (!ranks_.isRoot()) return;
    inputs = bindInputs(manifest_, std::move(inputs), note_);
    if (manifest_.batchRows != 0 && !inputs.empty()) rows = inputs[0].shape[0];
  });
  ranks_.broadcast(&rows, sizeof(rows));
  return rows;
}

void Session::checkIndices() {
  std::string fault;
  for (const IndexCheck& check : loaded_.ownStage().indexChecks) {
    std::byte* slot = loaded_.activations() + check.offset;
    int64_t index = 0;
    loaded_.device().download(&index, slot, sizeof(index));
    if (index == 0) continue;
    if (fault.empty()) fault = describeFault(check, index);
    index = 0;
    loaded_.device().upload(slot, &index, sizeof(index));
  }
  if (!fault.empty()) refuse(fault);
}

void Session::runBatch(const std::vector<HostTensor>& inputs, int64_t firstRow) {
  bool hides = false;
  for (size_t at = 0; at < manifest_.inputs.size(); ++at) {
    const PlacedTensor& input = manifest_.inputs[at].tensor;
    const int64_t width = byteWidth(input.type);
    std::vector<std::byte> whole = ranks_.isRoot()
                                       ? batchOf(inputs[at], manifest_.batchRows, firstRow)
                                       : std::vector<std::byte>(elementCount(input.shape) * width);
    ranks_.broadcast(whole.data(), std::ssize(whole));
    hides = hides || mayHide(manifest_.inputs[at], whole);
    const ProgramInput* own = findTensor(loaded_.ownStage().inputs, input.name);
    if (!own) continue;
    const PlacedTensor& tensor = own->tensor;
    const Box box = localBox(manifest_.mesh, tensor.layout, tensor.factors,
                             manifest_.rankInStage(ranks_.rank()));
    std::vector<std::byte> slice(elementCount(shapeOf(box)) * width);
    extractBox(tensor.factors, box, width, whole.data(), slice.data());
    loaded_.device().upload(loaded_.activations() + tensor.offset, slice.data(), std::ssize(slice));
  }
  loaded_.setMasksNothing(!hides);
  loaded_.run();
  ranks_.together([&] { checkIndices(); });
}

// On rank 0, `whole` has room for a full batch from `firstRow`.
void Session::collect(const std::string& name, int64_t firstRow, HostTensor& whole) {
  int64_t stage = 0;
  while (!findTensor(manifest_.ofStage(stage).outputs, name)) ++stage;
  const ProgramOutput& output = *findTensor(manifest_.ofStage(stage).outputs, name);
  const PlacedTensor& tensor = output.tensor;
  const int64_t width = byteWidth(tensor.fileType);
  const auto boxOf = [&](int rank) {
    return localBox(manifest_.mesh, tensor.layout, tensor.factors, manifest_.rankInStage(rank));
  };
  const auto givesSlice = [&](int rank) {
    return manifest_.stageOf(rank) == stage &&
           isFirstCopy(manifest_.mesh, tensor.layout, manifest_.rankInStage(rank));
  };
  std::vector<std::byte> slice;
  ranks_.together([&] {
    if (!givesSlice(ranks_.rank())) return;
    slice = downloadSlice(loaded_.device(), loaded_.activations(), output,
                          shapeOf(boxOf(ranks_.rank())));
  });
  if (!ranks_.isRoot()) {
    ranks_.send(slice.data(), std::ssize(slice), 0);
    return;
  }
  const int64_t batch = firstRow / std::max<int64_t>(manifest_.batchRows, 1);
  std::byte* target = whole.bytes.data() + batch * elementCount(tensor.shape) * width;
  for (int rank = 0; rank < ranks_.count(); ++rank) {
    if (!givesSlice(rank)) continue;
    const Box box = boxOf(rank);
    if (rank != 0) {
      slice.resize(elementCount(shapeOf(box)) * width);
      ranks_.receive(slice.data(), std::ssize(slice), rank);
    }
    insertBox(tensor.factors, box, width, slice.data(), target);
  }
}

Result<std::vector<HostTensor>> Session::run(std::vector<HostTensor> inputs) {
  return catchErrors([&] {
    const int64_t rows = bind(inputs), rowsPerStep = std::max<int64_t>(manifest_.batchRows, 1);
    std::vector<HostTensor> outputs(manifest_.outputs.size());
    ranks_.together([&] {
      for (size_t at = 0; ranks_.isRoot() && at < outputs.size(); ++at) {
        const PlacedTensor& tensor = manifest_.outputs[at].tensor;
        outputs[at] = {tensor.name, tensor.fileType, tensor.shape};
        outputs[at].bytes.resize(ceilDiv(rows, rowsPerStep) * elementCount(tensor.shape) *
                                 byteWidth(tensor.fileType));
      }
    });
    for (int64_t firstRow = 0; firstRow < rows; firstRow += rowsPerStep) {
      runBatch(inputs, firstRow);
      for (size_t at = 0; at < outputs.size(); ++at) {
        collect(manifest_.outputs[at].tensor.name, firstRow, outputs[at]);
      }
    }
    if (!ranks_.isRoot()) outputs.clear();
    // Only an evaluation computes it.
    std::erase_if(outputs, [&](const HostTensor& output) {
      return manifest_.training && output.name == training::kCorrect;
    });
    for (HostTensor& output : outputs) {
      if (manifest_.batchRows != 0) output.shape[0] = rows;
      output.bytes.resize(elementCount(output.shape) * byteWidth(output.type));
    }
    return outputs;
  });
}

// An index may be any function of the inputs, so smaller values are tried when a check fires.
void Session::runOnRandomInputs() {
  for (const int64_t limit : {std::numeric_limits<int32_t>::max(), 2, 1}) {
    std::vector<HostTensor> inputs;
    if (ranks_.isRoot()) inputs = randomInputs(manifest_, limit);
    bind(inputs);
    try {
      runBatch(inputs, 0);
      return;
    } catch (const SharedError& error) {
      if (error.kind() != Error::Kind::Refused) throw;
      if (limit > 1) continue;
      throw SharedError(Error(error.kind(), concat("random inputs do not suit this model (",
                                                   error.what(), "); give --inputs")));
    }
  }
}

Result<Benchmark> Session::benchmark(std::optional<std::vector<HostTensor>> inputs, int64_t steps) {
  return catchErrors([&] {
    ranks_.together([&] {
      if (steps < 1) refuse("a benchmark needs at least one step, not ", steps);
    });
    bool hasInputs = inputs.has_value();
    ranks_.broadcast(&hasInputs, sizeof(hasInputs));
    if (hasInputs) {
      if (!inputs) inputs.emplace();
      if (bind(*inputs) == 0) {
        throw SharedError(Error(Error::Kind::Refused, "the inputs have no rows to time"));
      }
      runBatch(*inputs, 0);
    } else {
      runOnRandomInputs();
    }
    return loaded_.benchmark(steps);
  });
}

}  // namespace partita::runtime
