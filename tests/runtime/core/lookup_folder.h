#pragma once

// A small model for tests of whole programs:
//   embedded[r, p, c] = table[ids[r, p], c] * mask[r, p], where table[i, c] = 10 i + c
//   total[r] = the sum of embedded[r]
// Rows are split along mesh axis 0 and columns along axis 1.

#include <filesystem>
#include <string>
#include <vector>

#include "base/program/manifest.h"
#include "base/support/checksum.h"
#include "base/support/files.h"
#include "base/tensors/tensor_file.h"
#include "tests/base/tensors/tensors.h"

namespace partita {

inline Manifest lookupManifest(const Shape& mesh) {
  Manifest manifest;
  manifest.mesh = {mesh};
  const Layout byRow{{{0}, {}}};
  manifest.inputs = {{{"ids", {4, 3}, DType::I64, {4, 3}, byRow, DType::I32, 0}, std::nullopt},
                     {{"mask", {4, 3}, DType::I64, {4, 3}, byRow, DType::I32, 256}, 1}};
  manifest.outputs = {
      {{"embedded", {4, 3, 5}, DType::F32, {4, 3, 5}, {{{0}, {}, {1}}}, DType::F32, 512}, 8},
      {{"total", {4}, DType::F64, {4}, {{{0}}}, DType::F32, 1280}}};
  manifest.weights = {
      {{"table", {7, 5}, DType::F32, {7, 5}, {{{}, {1}}}, DType::BF16, 0}, "weights/table", 3}};
  manifest.indexChecks = {{"embedding", {"ids"}, 7, 1536}};
  manifest.groups = {{1}};
  manifest.weightBytes = 256;
  manifest.activationBytes = 2048;
  manifest.batchRows = 4;
  return manifest;
}

// Writes the manifest and the weights, and returns the manifest's checksum.
inline uint32_t writeLookupFolder(const std::filesystem::path& folder, const Shape& mesh) {
  std::vector<float> table;
  for (int row = 0; row < 7; ++row) {
    for (int column = 0; column < 5; ++column) table.push_back(float(10 * row + column));
  }
  std::filesystem::create_directories(folder / "weights");
  writeFileAtomically(folder / "weights/table", "pad" + bytesOf(table));
  const std::string json = toJson(lookupManifest(mesh));
  writeFileAtomically(folder / "program.json", json);
  return checksumOf(json);
}

inline HostTensor tokens(const std::string& name, const std::vector<int64_t>& values) {
  return makeTensor(name, DType::I64, {std::ssize(values) / 3, 3}, values);
}

}  // namespace partita
