#pragma once

// Checks of a device's library calls and collectives against plain loops. They use no test
// framework, so that they run on a bare GPU machine.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/device.h"

namespace partita::selftest {

// Elements in a device's memory, followed by some that nothing should write.
class Array {
 public:
  // It starts `shift` elements past a multiple of 256 bytes.
  Array(runtime::Device& device, DType type, int64_t count, int64_t shift = 0);

  std::byte* data() const { return data_; }
  int64_t count() const { return count_; }

  void set(const std::vector<double>& values) const;
  // For an array of i64, whose values doubles may not hold.
  void setExactly(const std::vector<int64_t>& values) const;
  // Fills it with values from -reach to reach, and returns them as it holds them.
  std::vector<double> randomize(uint64_t seed, double reach) const;

  // Fills it, and what follows it, with a mark.
  void mark() const;
  // Describes the first difference. Where nothing is wanted the mark must remain, except in the
  // `spare` elements after those listed.
  std::optional<std::string> compare(const std::vector<std::optional<double>>& wanted,
                                     int64_t spare, double tolerance) const;

 private:
  static constexpr int64_t kGuardCount = 64;

  std::vector<double> decode(const std::vector<std::byte>& bytes) const;

  runtime::Device* device_;
  DType type_;
  int64_t count_;
  std::byte* data_;
};

using Wanted = std::vector<std::optional<double>>;

struct Check {
  std::string name;
  Array out;
  // Sets the inputs from the seed, and returns what `out` must then become.
  std::function<Wanted(uint64_t seed)> prepare;
  // False if the device refuses.
  std::function<bool(runtime::Step&)> queue;
  double tolerance = 0;  // Times 1 + the size of the wanted value.
  int64_t spare = 0;
  bool mayBeRefused = false;
};

std::vector<Check> productChecks(runtime::Device& device);
std::vector<Check> narrowChecks(runtime::Device& device);
std::vector<Check> attentionChecks(runtime::Device& device);
std::vector<Check> attentionGradientChecks(runtime::Device& device);
std::vector<Check> samplingChecks(runtime::Device& device);
std::vector<Check> pagedChecks(runtime::Device& device);
std::vector<Check> scatterChecks(runtime::Device& device);
std::vector<Check> convolutionChecks(runtime::Device& device);
std::vector<Check> poolChecks(runtime::Device& device);
std::vector<Check> sortingChecks(runtime::Device& device);
std::vector<Check> recurrentChecks(runtime::Device& device);
std::vector<Check> routingChecks(runtime::Device& device);
std::vector<Check> groupedChecks(runtime::Device& device);
// The mesh has two axes.
std::vector<Check> collectiveChecks(runtime::Device& device, const Mesh& mesh, int rank);
Manifest pipelineManifest(Pipeline pipeline, int64_t ranksPerStage);
// The device and the step are made for that manifest.
Check pipelineCheck(runtime::Device& device, const Manifest& manifest, int rank);

}  // namespace partita::selftest
