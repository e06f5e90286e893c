#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <random>
#include <vector>

#include "base/layout/layout.h"
#include "base/layout/shape.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/tensors/convert.h"

namespace partita {

inline std::vector<std::byte> bytesAs(DType type, const std::vector<float>& values) {
  std::vector<std::byte> bytes(values.size() * byteWidth(type));
  if (convertElements(DType::F32, values.data(), type, bytes.data(), std::ssize(values))) {
    fail("a test's value does not fit in ", nameOf(type));
  }
  return bytes;
}

// Distinct, and too fine for 16 bits.
inline std::vector<float> ramp(int64_t count, float start) {
  std::vector<float> values(count);
  for (int64_t at = 0; at < count; ++at) values[at] = start + static_cast<float>(at + 1) / 4096;
  return values;
}

inline int64_t below(std::mt19937& random, int64_t limit) {
  return static_cast<int64_t>(random() % limit);
}

// Any sizes whose product is `count`, ones among them.
inline Shape randomFactors(std::mt19937& random, int64_t count) {
  Shape factors(count == 1 ? below(random, 2) : 1 + below(random, 4), 1);
  if (count == 0) factors[0] = 0;
  for (int64_t prime = 2; count > 1; ++prime) {
    for (; count % prime == 0; count /= prime) factors[below(random, std::ssize(factors))] *= prime;
  }
  return factors;
}

// Gives most of the mesh's axes to some factor, in any order.
inline Layout randomLayout(std::mt19937& random, const Mesh& mesh, int64_t rank) {
  Layout layout = Layout::whole(rank);
  for (const int axis : mesh.allAxes()) {
    if (rank == 0 || below(random, 4) == 0) continue;
    Axes& axes = layout.dims[below(random, rank)];
    axes.insert(axes.begin() + below(random, std::ssize(axes) + 1), axis);
  }
  return layout;
}

// Every file's bytes, by its path within the folder.
inline std::map<std::string, std::string> filesIn(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = readFile(entry);
  }
  return files;
}

}  // namespace partita
