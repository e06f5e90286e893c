#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

#include "base/checkpoints/narrow_weight.h"
#include "base/checkpoints/overlap.h"
#include "base/program/manifest.h"
#include "base/support/files.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// A slice's elements, and the type that they come in.
struct TypedSource {
  DType type = DType::F32;
  SliceSource read;
};

using SourceOfSlice = std::function<TypedSource(const Slice&)>;

// The values that a compiled folder gives its weights: from its files, or drawn from its seed.
class FolderWeights {
 public:
  FolderWeights(std::filesystem::path folder, uint64_t seed)
      : folder_(std::move(folder)), seed_(seed) {}

  // Opens the weight's files, which then outlast the folder's replacement. This object and `weight`
  // must outlive the source. The values are those before any rounding to a narrow format.
  TypedSource sourceOf(const ProgramWeight& weight, const Slice& slice);
  // Likewise, for a weight whose files hold codes.
  NarrowFileReader readerOf(const ProgramWeight& weight);

 private:
  void requireWhole(const ProgramWeight& weight);
  const InputFile& opened(const std::string& file);

  std::filesystem::path folder_;
  uint64_t seed_;
  std::map<std::string, InputFile> files_;
};

Slice localSlice(const Mesh& mesh, const PlacedTensor& tensor, int rank);

// Fills a rank's slice of `weight`, through small buffers. It takes the values that are `given`, or
// without those the folder's own.
void uploadSlice(const ProgramWeight& weight, const Slice& slice, const SourceOfSlice& given,
                 FolderWeights& own, Device& device, std::byte* arena);

// Reads back `part` of the `count` elements that a rank holds of a weight that is not narrow.
void downloadSlice(const ProgramWeight& weight, int64_t count, Range part, Device& device,
                   const std::byte* arena, std::byte* into);

// Reads or draws this rank's slices, into an arena of zeros.
void loadWeights(const Manifest& manifest, const std::filesystem::path& folder, int rank,
                 Device& device, std::byte* arena);

}  // namespace partita::runtime
