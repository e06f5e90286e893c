#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <string>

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

// The values that a compiled folder gives its weights: from its files, or drawn from its seed.
class FolderWeights {
 public:
  FolderWeights(std::filesystem::path folder, uint64_t seed)
      : folder_(std::move(folder)), seed_(seed) {}

  // Opens the weight's files, which then outlast the folder's replacement. This object and `weight`
  // must outlive the source.
  TypedSource sourceOf(const ProgramWeight& weight, const Slice& slice);

 private:
  const InputFile& opened(const std::string& file);

  std::filesystem::path folder_;
  uint64_t seed_;
  std::map<std::string, InputFile> files_;
};

Slice localSlice(const Mesh& mesh, const PlacedTensor& tensor, int rank);

// Fills the `count` elements that a rank holds of `weight`, through small buffers.
void uploadSlice(const ProgramWeight& weight, int64_t count, const TypedSource& source,
                 Device& device, std::byte* arena);

// Reads `part` of those elements back, in the program's type.
void downloadSlice(const ProgramWeight& weight, int64_t count, Range part, Device& device,
                   const std::byte* arena, std::byte* into);

// Reads or draws this rank's slices, into an arena of zeros.
void loadWeights(const Manifest& manifest, const std::filesystem::path& folder, int rank,
                 Device& device, std::byte* arena);

}  // namespace partita::runtime
