#include "runtime/core/weights/weights.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/random.h"
#include "runtime/core/weights/narrow_slice.h"
#include "runtime/core/weights/shares_of_work.h"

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
  shareAmongThreads(part, 1, drawShare);
}

std::vector<FilePlace> placesOf(const ProgramWeight& weight) {
  std::vector<FilePlace> places = {{weight.file, weight.fileOffset}};
  places.insert(places.end(), weight.laterMembers.begin(), weight.laterMembers.end());
  return places;
}

}  // namespace

const InputFile& FolderWeights::opened(const std::string& file) {
  // A model may have a file for each weight, which is more than may be open.
  constexpr size_t kMostOpenFiles = 256;
  if (files_.size() == kMostOpenFiles && !files_.contains(file)) files_.erase(--files_.end());
  return files_.try_emplace(file, folder_ / file).first->second;
}

void FolderWeights::requireWhole(const ProgramWeight& weight) {
  const PlacedTensor& tensor = weight.tensor;
  const auto require = [&](const std::vector<FilePlace>& places, int64_t bytes) {
    for (const auto& [file, offset] : places) {
      if (const int64_t size = opened(file).size(); size < offset + bytes) {
        refuse(printable((folder_ / file).string()), ": is cut off: it has ", size,
               " bytes, and weight ", printable(tensor.name), " ends at ", offset + bytes);
      }
    }
  };
  const std::vector<FilePlace> places = placesOf(weight);
  const PlaceBytes bytes =
      placeBytesOf(weight.narrow, tensor.fileType, elementCount(tensor.shape), std::ssize(places));
  require(places, bytes.values);
  if (bytes.scales > 0) require(weight.narrow->file->scales, bytes.scales);
}

NarrowFileReader FolderWeights::readerOf(const ProgramWeight& weight) {
  requireWhole(weight);
  return {weight.tensor.name, *weight.narrow, elementCount(weight.tensor.shape), placesOf(weight),
          [this](const std::string& file) -> const InputFile& { return opened(file); }};
}

TypedSource FolderWeights::sourceOf(const ProgramWeight& weight, const Slice& slice) {
  if (weight.file.empty()) {
    return {DType::F32, [this, &weight, slice](int64_t first, int64_t count, std::byte* into) {
              draw(weight, seed_, slice, {first, first + count}, reinterpret_cast<float*>(into));
            }};
  }
  if (weight.narrow && weight.narrow->file) {
    const auto reader = std::make_shared<NarrowFileReader>(readerOf(weight));
    return {DType::F32, [reader, slice](int64_t first, int64_t count, std::byte* into) {
              forEachRunOf(slice, {first, first + count}, [&](const Overlap& run) {
                reader->readValues(run.inHeld, run.count,
                                   reinterpret_cast<float*>(into) + (run.inWanted - first));
              });
            }};
  }
  requireWhole(weight);
  const PlacedTensor& tensor = weight.tensor;
  const int64_t width = byteWidth(tensor.fileType);
  std::vector<FilePlace> places = placesOf(weight);
  const int64_t each = elementCount(tensor.factors) / std::ssize(places);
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

void uploadSlice(const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given,
                 FolderWeights& own, Device& device, std::byte* arena) {
  const PlacedTensor& tensor = weight.tensor;
  if (weight.heldRows.isNarrow()) {
    makeNarrowSlice(weight, slice, given, own, [&](int64_t offset, std::span<const uint8_t> rows) {
      device.upload(arena + tensor.offset + offset, rows.data(), std::ssize(rows));
    });
    return;
  }
  const TypedSource source = given ? given(slice) : own.sourceOf(weight, slice);
  const int64_t count = slice.count();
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
    uploadSlice(weight, slice, nullptr, values, device, arena);
  }
}

}  // namespace partita::runtime
