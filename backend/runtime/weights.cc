#include "backend/runtime/weights.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "backend/runtime/random.h"
#include "base/box_copy.h"
#include "base/convert.h"
#include "base/error.h"
#include "base/files.h"

namespace partita::runtime {
namespace {

constexpr int64_t kBufferElements = 1 << 18;

// Supplies `count` elements of a whole tensor, from `first`.
using Source = std::function<void(int64_t first, int64_t count, std::byte* into)>;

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

void uploadSlice(const PlacedTensor& tensor, const Box& box, DType sourceType, const Source& source,
                 Device& device, std::byte* target) {
  const int64_t capacity = std::min(kBufferElements, elementCount(shapeOf(box)));
  std::vector<std::byte> raw(capacity * byteWidth(sourceType));
  std::vector<std::byte> converted(capacity * byteWidth(tensor.type));
  int64_t held = 0;
  const auto flush = [&] {
    if (const auto at =
            convertElements(sourceType, raw.data(), tensor.type, converted.data(), held)) {
      refuse("weight ", printable(tensor.name), " holds ",
             elementToString(sourceType, raw.data(), *at), ", which does not fit in ",
             nameOf(tensor.type),
             tensor.type == DType::F16 ? "; compile with --dtype bf16 or f32" : "");
    }
    device.upload(target, converted.data(), held * byteWidth(tensor.type));
    target += held * byteWidth(tensor.type);
    held = 0;
  };
  forEachRun(tensor.factors, box, [&](int64_t first, int64_t count) {
    for (const int64_t end = first + count; first < end;) {
      const int64_t taken = std::min(end - first, capacity - held);
      source(first, taken, &raw[held * byteWidth(sourceType)]);
      first += taken;
      held += taken;
      if (held == capacity) flush();
    }
  });
  if (held > 0) flush();
}

void readWeight(const ProgramWeight& weight, const std::filesystem::path& path, const Box& box,
                Device& device, std::byte* target) {
  const PlacedTensor& tensor = weight.tensor;
  const InputFile file(path);
  const int64_t width = byteWidth(tensor.fileType);
  const int64_t end = weight.fileOffset + elementCount(tensor.factors) * width;
  if (file.size() < end) {
    refuse(printable(path.string()), ": is cut off: it has ", file.size(), " bytes, and weight ",
           printable(tensor.name), " ends at ", end);
  }
  RunReader reader(file);
  const auto read = [&](int64_t first, int64_t count, std::byte* into) {
    reader.read(weight.fileOffset + first * width, count * width, into);
  };
  uploadSlice(tensor, box, tensor.fileType, read, device, target);
}

void drawWeight(const ProgramWeight& weight, uint64_t seed, const Box& box, Device& device,
                std::byte* target) {
  const RandomStream stream(seed, weight.tensor.name);
  const auto draw = [&](int64_t first, int64_t count, std::byte* into) {
    auto* values = reinterpret_cast<float*>(into);
    if (weight.initializer == Initializer::Normal) {
      stream.drawNormal(first, count, static_cast<float>(weight.deviation), values);
    } else {
      std::fill_n(values, count, weight.initializer == Initializer::Ones ? 1.0F : 0.0F);
    }
  };
  uploadSlice(weight.tensor, box, DType::F32, draw, device, target);
}

}  // namespace

void loadWeights(const Manifest& manifest, const std::filesystem::path& folder, int rank,
                 Device& device, std::byte* arena) {
  for (const ProgramWeight& weight : manifest.weights) {
    const PlacedTensor& tensor = weight.tensor;
    const Box box = localBox(manifest.mesh, tensor.layout, tensor.factors, rank);
    if (weight.file.empty()) {
      drawWeight(weight, manifest.weightSeed, box, device, arena + tensor.offset);
    } else {
      readWeight(weight, folder / weight.file, box, device, arena + tensor.offset);
    }
  }
}

}  // namespace partita::runtime
