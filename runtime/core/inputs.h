#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"
#include "runtime/core/device.h"

namespace partita::runtime {

// Checks a user's tensors, and returns one for each of the manifest's inputs, in its order and in
// the program's types. With batchRows they may have any number of rows, the same for all.
std::vector<HostTensor> bindInputs(const Manifest& manifest, std::vector<HostTensor> given,
                                   const NoteSink& note);

// The whole of an input for the batch that starts at `firstRow`. A short batch repeats its last
// row, which can cause no fault that a real row does not.
std::vector<std::byte> batchOf(const HostTensor& bound, int64_t batchRows, int64_t firstRow);

// For benchmarks. An integer that feeds lookups is drawn below the smallest table's size and below
// `indexLimit`.
std::vector<HostTensor> randomInputs(const Manifest& manifest, int64_t indexLimit);

// Whether it is a mask, and these of its elements may hide something.
bool mayHide(const ProgramInput& input, std::span<const std::byte> elements);

}  // namespace partita::runtime
