#pragma once

#include <cstdint>
#include <list>
#include <span>
#include <vector>

#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"
#include "runtime/core/device.h"
#include "runtime/core/whole_tensors.h"

namespace partita::runtime {

// A tensor for each of a manifest's inputs, in its order. The user's are not copied or converted.
struct MatchedInputs {
  std::vector<LentTensor> tensors;
  int64_t rows = 0;  // With batchRows, those of every tensor.
  std::vector<std::string> extras;
  std::list<HostTensor> made;  // Behind the tensors that are not the user's.

  void noteExtras(const Manifest& manifest, const NoteSink& note) const;
};

// Checks the names and shapes of a user's tensors, and labels. With batchRows they may have any
// number of rows, the same for all. A TrainingSession has its own settings, and so needs none here.
MatchedInputs matchInputs(const Manifest& manifest, std::vector<LentTensor> given,
                          bool needsSettings = true);
// The same, as copies in the program's types.
std::vector<HostTensor> bindInputs(const Manifest& manifest, std::vector<HostTensor> given,
                                   const NoteSink& note);

// The whole of an input for the batch that starts at `firstRow`. A short batch repeats its last
// row, which can cause no fault that a real row does not.
std::vector<std::byte> batchOf(const LentTensor& bound, int64_t batchRows, int64_t firstRow);

// For benchmarks. An integer that feeds lookups is drawn below the smallest table's size and below
// `indexLimit`.
std::vector<HostTensor> randomInputs(const Manifest& manifest, int64_t indexLimit);

// Whether it is a mask, and these of its elements may hide something.
bool mayHide(const ProgramInput& input, std::span<const std::byte> elements);

}  // namespace partita::runtime
