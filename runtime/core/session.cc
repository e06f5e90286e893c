#include "runtime/core/session.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <list>

#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/input_checks.h"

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

// An output, as the first stage that has it holds it.
class HeldOutput {
 public:
  HeldOutput(const Manifest& manifest, const std::string& name) : manifest_(manifest) {
    while (!findTensor(manifest.ofStage(stage_).outputs, name)) ++stage_;
    output_ = findTensor(manifest.ofStage(stage_).outputs, name);
  }

  const ProgramOutput& output() const { return *output_; }
  int64_t width() const { return byteWidth(output_->tensor.fileType); }
  // Nothing, unless the rank is the first that holds its slice.
  std::optional<Slice> sliceGivenBy(int rank) const {
    const auto place = static_cast<int>(manifest_.rankInStage(rank));
    if (manifest_.stageOf(rank) != stage_) return std::nullopt;
    if (!isFirstCopy(manifest_.mesh, output_->tensor.layout, place)) return std::nullopt;
    return localSlice(manifest_.mesh, output_->tensor, place);
  }
  // Whether the program holds the slice as users see it.
  bool isPlain(const Slice& slice) const {
    return output_->tensor.type == output_->tensor.fileType &&
           pitchedCount(shapeOf(slice.box), output_->rowPitch) == slice.count();
  }

 private:
  const Manifest& manifest_;
  int64_t stage_ = 0;
  const ProgramOutput* output_ = nullptr;
};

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

InputSlices Session::slicesOf(const std::vector<LentTensor>& batch) {
  std::optional<InputSlices> slices;
  ranks_.together([&] { slices.emplace(loaded_, batch); });
  return *std::move(slices);
}

void Session::runBatch(const std::vector<HostTensor>& inputs, int64_t firstRow) {
  std::vector<HostTensor> batch;
  for (size_t at = 0; at < manifest_.inputs.size(); ++at) {
    const PlacedTensor& input = manifest_.inputs[at].tensor;
    std::vector<std::byte> whole =
        ranks_.isRoot() ? batchOf(inputs[at], manifest_.batchRows, firstRow)
                        : std::vector<std::byte>(elementCount(input.shape) * byteWidth(input.type));
    ranks_.broadcast(whole.data(), std::ssize(whole));
    batch.push_back({input.name, input.type, input.shape, std::move(whole)});
  }
  slicesOf({batch.begin(), batch.end()}).upload();
  loaded_.run();
  ranks_.together([&] { checkIndices(); });
}

// On rank 0, `whole` has room for a full batch from `firstRow`.
void Session::collect(const std::string& name, int64_t firstRow, HostTensor& whole) {
  const HeldOutput held(manifest_, name);
  std::vector<std::byte> dense;
  ranks_.together([&] {
    const std::optional<Slice> own = held.sliceGivenBy(ranks_.rank());
    if (!own) return;
    dense =
        downloadSlice(loaded_.device(), loaded_.activations(), held.output(), shapeOf(own->box));
  });
  if (!ranks_.isRoot()) {
    ranks_.send(dense.data(), std::ssize(dense), 0);
    return;
  }
  const int64_t batch = firstRow / std::max<int64_t>(manifest_.batchRows, 1);
  const int64_t start = batch * elementCount(held.output().tensor.shape) * held.width();
  for (int rank = 0; rank < ranks_.count(); ++rank) {
    const std::optional<Slice> slice = held.sliceGivenBy(rank);
    if (!slice) continue;
    if (rank != 0) {
      dense.resize(slice->count() * held.width());
      ranks_.receive(dense.data(), std::ssize(dense), rank);
    }
    insertSlice(*slice, held.width(), dense.data(), std::span(whole.bytes).subspan(start));
  }
}

void Session::lendOutput(const std::string& name, std::span<std::byte> whole) {
  const HeldOutput held(manifest_, name);
  const std::optional<Slice> slice = held.sliceGivenBy(ranks_.rank());
  if (!slice || !held.isPlain(*slice)) return;
  const std::span<const std::byte> piece = pieceOf(*slice, held.width(), whole);
  if (piece.empty()) return;
  loaded_.loans().lendOutput(held.output().tensor,
                             whole.subspan(piece.data() - whole.data(), piece.size()));
}

// Writes this rank's slice, as far as `whole` reaches.
void Session::writeOutput(const std::string& name, std::span<std::byte> whole) {
  const HeldOutput held(manifest_, name);
  const std::optional<Slice> slice = held.sliceGivenBy(ranks_.rank());
  const PlacedTensor& tensor = held.output().tensor;
  if (!slice || loaded_.loans().hasFilled(tensor)) return;
  Device& device = loaded_.device();
  if (!held.isPlain(*slice) || !suitsDirectCopies(device, *slice)) {
    const auto dense =
        downloadSlice(device, loaded_.activations(), held.output(), shapeOf(slice->box));
    return insertSlice(*slice, held.width(), dense.data(), whole);
  }
  const std::byte* source = loaded_.activations() + tensor.offset;
  forEachRunBelow(*slice, held.width(), std::ssize(whole),
                  [&](int64_t inWhole, int64_t inSlice, int64_t bytes) {
                    device.download(&whole[inWhole], source + inSlice, bytes);
                  });
}

void Session::runWhole(const MatchedInputs& inputs, const WholeResults& results) {
  const int64_t batchRows = manifest_.batchRows, rows = batchRows != 0 ? inputs.rows : 1;
  const int64_t rowsPerStep = std::max<int64_t>(batchRows, 1);
  for (int64_t firstRow = 0; firstRow < rows; firstRow += rowsPerStep) {
    const int64_t realRows = std::min(rowsPerStep, rows - firstRow);
    const auto ofThisBatch = [&](auto bytes) {
      return bytes.subspan(bytes.size() / rows * firstRow, bytes.size() / rows * realRows);
    };
    std::vector<LentTensor> batch = inputs.tensors;
    std::list<std::vector<std::byte>> padded;
    for (LentTensor& input : batch) {
      input.bytes = realRows == rowsPerStep
                        ? ofThisBatch(input.bytes)
                        : padded.emplace_back(batchOf(input, batchRows, firstRow));
      if (batchRows != 0) input.shape[0] = batchRows;
    }
    InputSlices slices = slicesOf(batch);
    const auto clear = [](Loans* loans) { loans->clear(); };
    const std::unique_ptr<Loans, decltype(clear)> untilDone(&loaded_.loans(), clear);
    slices.lend();
    slices.upload();
    for (size_t at = 0; at < results.tensors.size(); ++at) {
      lendOutput(results.tensors[at].name, ofThisBatch(results.room(at)));
    }
    loaded_.run();
    ranks_.together([&] {
      checkIndices();
      for (size_t at = 0; at < results.tensors.size(); ++at) {
        writeOutput(results.tensors[at].name, ofThisBatch(results.room(at)));
      }
    });
    if (results.isShared || ranks_.count() == 1) continue;
    for (size_t at = 0; at < results.tensors.size(); ++at) {
      const HeldOutput held(manifest_, results.tensors[at].name);
      for (int rank = 0; rank < ranks_.count(); ++rank) {
        const std::optional<Slice> slice = held.sliceGivenBy(rank);
        if (slice) spreadSlice(ranks_, rank, *slice, held.width(), ofThisBatch(results.room(at)));
      }
    }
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
