#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "base/layout/box_copy.h"
#include "runtime/core/weights/checkpoints.h"
#include "runtime/devices/cpu/cpu_device.h"
#include "tests/base/checkpoints/samples.h"

namespace partita {

// Whole on every rank, and zeros unless it is loaded.
inline ProgramWeight weightOf(const std::string& name, WeightRole role, const Shape& shape,
                              DType type = DType::F32) {
  const DType fileType = isFloat(type) ? DType::F32 : type;
  return {.tensor = {name, shape, fileType, shape, Layout::whole(shape.size()), type},
          .initializer = Initializer::Zeros,
          .role = role};
}

// One rank of a program that has weights and no step.
class Job {
 public:
  Job(const runtime::Ranks& ranks, Manifest manifest, const std::filesystem::path& folder)
      : rank_(ranks.rank()),
        manifest_(placed(std::move(manifest))),
        device_(ranks, manifest_),
        arena_(device_.allocate(own().weightBytes)),
        checkpoints(ranks, manifest_, folder, device_, arena_,
                    [this](const std::string& note) { notes.push_back(note); }) {
    // Whatever a load leaves out shows.
    std::memset(arena_, 0x55, own().weightBytes);
  }

  const Manifest& own() const { return manifest_.ofRank(rank_); }

  void set(const std::string& name, WeightRole role, const std::vector<float>& whole) {
    const PlacedTensor& tensor = find(name, role);
    std::ranges::copy(sliceOf(tensor, whole), arena_ + tensor.offset);
  }

  bool holds(const std::string& name, WeightRole role, const std::vector<float>& whole) const {
    const PlacedTensor& tensor = find(name, role);
    const std::vector<std::byte> expected = sliceOf(tensor, whole);
    return std::equal(expected.begin(), expected.end(), arena_ + tensor.offset);
  }

 private:
  static Manifest placed(Manifest manifest) {
    for (Manifest& stage : manifest.stages) stage = placed(std::move(stage));
    for (ProgramWeight& weight : manifest.weights) {
      weight.tensor.offset = manifest.weightBytes;
      manifest.weightBytes += roundUp(elementCount(weight.tensor.shape) * 8, 256);
    }
    return manifest;
  }

  const PlacedTensor& find(const std::string& name, WeightRole role) const {
    for (const ProgramWeight& weight : own().weights) {
      if (weight.tensor.name == name && weight.role == role) return weight.tensor;
    }
    fail("the job has no ", name);
  }

  std::vector<std::byte> sliceOf(const PlacedTensor& tensor,
                                 const std::vector<float>& whole) const {
    const Box box =
        localBox(manifest_.mesh, tensor.layout, tensor.factors, manifest_.rankInStage(rank_));
    const int64_t width = byteWidth(tensor.type);
    std::vector<std::byte> slice(elementCount(shapeOf(box)) * width);
    extractBox(tensor.factors, box, width, bytesAs(tensor.type, whole).data(), slice.data());
    return slice;
  }

  int rank_;
  Manifest manifest_;
  runtime::CpuDevice device_;
  std::byte* arena_;

 public:
  std::vector<std::string> notes;
  runtime::Checkpoints checkpoints;
};

}  // namespace partita
