#include "runtime/core/weights/weights.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <optional>
#include <thread>
#include <vector>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/random.h"

namespace partita::runtime {
namespace {

constexpr int64_t kBufferElements = 1 << 18;

// Short runs come from a window onto the file: a system call for each would be slow.
class RunReader {
 public:
  explicit RunReader(const InputFile& file) : file_(file) {}

  void read(int64_t offset, int64_t bytes, std::byte* into) {
    constexpr int64_t kShortRun = 256, kWindow = 4096;
    if (bytes > kShortRun) {
      file_.read(offset, bytes, into);
      return;
    }
    if (offset < start_ || offset + bytes > start_ + std::ssize(window_)) {
      start_ = offset;
      window_.resize(std::clamp(file_.size() - offset, bytes, kWindow));
      file_.read(start_, std::ssize(window_), window_.data());
    }
    std::memcpy(into, &window_[offset - start_], bytes);
  }

 private:
  const InputFile& file_;
  int64_t start_ = 0;
  std::vector<std::byte> window_;
};

// Visits the whole tensor's runs that make up some of a slice's elements.
void forEachRunOf(const Slice& slice, Range part,
                  const std::function<void(const Overlap&)>& visit) {
  forEachOverlap(Slice::whole(elementCount(slice.factors)), slice, part, visit);
}

void draw(const ProgramWeight& weight, uint64_t seed, const Slice& slice, Range part,
          float* values) {
  if (weight.initializer == Initializer::Zeros || weight.initializer == Initializer::Ones) {
    std::fill_n(values, part.size(), weight.initializer == Initializer::Ones ? 1.0F : 0.0F);
    return;
  }
  const RandomStream stream(seed, weight.tensor.name);
  const auto drawRun = weight.initializer == Initializer::Normal ? &RandomStream::drawNormal
                                                                 : &RandomStream::drawUniform;
  const auto drawShare = [&](Range share) {
    forEachRunOf(slice, share, [&](const Overlap& run) {
      (stream.*drawRun)(run.inHeld, run.count, static_cast<float>(weight.deviation),
                        values + (run.inWanted - part.begin));
    });
  };
  constexpr int64_t kFewestForThread = 1 << 15;
  static const int64_t cores = std::max(std::thread::hardware_concurrency(), 1U);
  const int64_t threads = std::clamp<int64_t>(part.size() / kFewestForThread, 1, cores);
  std::vector<std::future<void>> drawing;
  for (int64_t thread = threads - 1; thread >= 0; --thread) {
    const Range share = sliceOf(part.size(), threads, thread);
    // A thread that cannot be had only defers its share.
    const std::launch when =
        thread == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
    drawing.insert(
        drawing.begin(),
        std::async(when, drawShare, Range{part.begin + share.begin, part.begin + share.end}));
  }
  for (std::future<void>& share : drawing) share.get();
}

}  // namespace

const InputFile& FolderWeights::opened(const std::string& file) {
  // A model may have a file for each weight, which is more than may be open.
  constexpr size_t kMostOpenFiles = 256;
  if (files_.size() == kMostOpenFiles && !files_.contains(file)) files_.erase(--files_.end());
  return files_.try_emplace(file, folder_ / file).first->second;
}

TypedSource FolderWeights::sourceOf(const ProgramWeight& weight, const Slice& slice) {
  if (weight.file.empty()) {
    return {DType::F32, [this, &weight, slice](int64_t first, int64_t count, std::byte* into) {
              draw(weight, seed_, slice, {first, first + count}, reinterpret_cast<float*>(into));
            }};
  }
  const PlacedTensor& tensor = weight.tensor;
  const int64_t width = byteWidth(tensor.fileType);
  std::vector<FilePlace> places = {{weight.file, weight.fileOffset}};
  places.insert(places.end(), weight.laterMembers.begin(), weight.laterMembers.end());
  const int64_t each = elementCount(tensor.factors) / std::ssize(places);
  for (const auto& [file, offset] : places) {
    if (const int64_t size = opened(file).size(), end = offset + each * width; size < end) {
      refuse(printable((folder_ / file).string()), ": is cut off: it has ", size,
             " bytes, and weight ", printable(tensor.name), " ends at ", end);
    }
  }
  const auto read = [this, places = std::move(places), each, slice, width](
                        int64_t first, int64_t count, std::byte* into) {
    std::optional<RunReader> reader;
    int64_t member = -1;
    forEachRunOf(slice, {first, first + count}, [&](const Overlap& run) {
      for (int64_t done = 0; done < run.count;) {
        const int64_t at = run.inHeld + done, part = std::min(run.count - done, each - at % each);
        if (member != at / each) {
          member = at / each;
          reader.emplace(opened(places[member].file));
        }
        reader->read(places[member].offset + at % each * width, part * width,
                     into + (run.inWanted + done - first) * width);
        done += part;
      }
    });
  };
  return {tensor.fileType, read};
}

Slice localSlice(const Mesh& mesh, const PlacedTensor& tensor, int rank) {
  return {tensor.factors, localBox(mesh, tensor.layout, tensor.factors, rank)};
}

void uploadSlice(const ProgramWeight& weight, int64_t count, const TypedSource& source,
                 Device& device, std::byte* arena) {
  const PlacedTensor& tensor = weight.tensor;
  const int64_t row = weight.rowPitch == 0 || count == 0 ? 1 : count / weight.rows;
  const int64_t capacity = std::min(roundUp(kBufferElements, row), count),
                width = byteWidth(tensor.type);
  std::vector<std::byte> raw(capacity * byteWidth(source.type)), converted(capacity * width);
  for (int64_t first = 0; first < count; first += capacity) {
    const int64_t held = std::min(capacity, count - first);
    source.read(first, held, raw.data());
    if (const auto at =
            convertElements(source.type, raw.data(), tensor.type, converted.data(), held)) {
      refuse("weight ", printable(tensor.name), " holds ",
             elementToString(source.type, raw.data(), *at), ", which does not fit in ",
             nameOf(tensor.type),
             tensor.type == DType::F16 ? "; compile with --dtype bf16 or f32" : "");
    }
    if (weight.rowPitch == 0) {
      device.upload(arena + tensor.offset + first * width, converted.data(), held * width);
    } else {
      device.uploadRows(arena + tensor.offset + first / row * weight.rowPitch * width,
                        weight.rowPitch * width, converted.data(), row * width, held / row);
    }
  }
}

void downloadSlice(const ProgramWeight& weight, int64_t count, Range part, Device& device,
                   const std::byte* arena, std::byte* into) {
  const int64_t width = byteWidth(weight.tensor.type), pitch = weight.rowPitch;
  const std::byte* start = arena + weight.tensor.offset;
  if (pitch == 0) {
    device.download(into, start + part.begin * width, part.size() * width);
    return;
  }
  // A few rows at a time, with what lies between them.
  const int64_t row = count / weight.rows, rowsAtOnce = ceilDiv(kBufferElements, pitch);
  std::vector<std::byte> rows;
  for (int64_t at = part.begin; at < part.end;) {
    const int64_t first = at / row, end = std::min(first + rowsAtOnce, ceilDiv(part.end, row));
    rows.resize(((end - first - 1) * pitch + row) * width);
    device.download(rows.data(), start + first * pitch * width, std::ssize(rows));
    for (int64_t each = first; each < end; ++each) {
      const int64_t run = std::min((each + 1) * row, part.end) - at;
      std::memcpy(into + (at - part.begin) * width,
                  &rows[((each - first) * pitch + at % row) * width], run * width);
      at += run;
    }
  }
}

void loadWeights(const Manifest& manifest, const std::filesystem::path& folder, int rank,
                 Device& device, std::byte* arena) {
  FolderWeights values(folder, manifest.weightSeed);
  for (const ProgramWeight& weight : manifest.weights) {
    if (weight.file.empty() && weight.initializer == Initializer::Zeros) continue;
    const Slice slice = localSlice(manifest.mesh, weight.tensor, rank);
    uploadSlice(weight, slice.count(), values.sourceOf(weight, slice), device, arena);
  }
}

}  // namespace partita::runtime
