#pragma once

// Folders around tracing_step.cc.

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/program/manifest.h"
#include "tests/base/tensors/tensors.h"
#include "tests/runtime/core/process.h"

namespace partita {

using Values = std::vector<double>;
using Words = std::vector<std::string>;
// A line of JSON, with each value as a list. A null is NaN.
using Record = std::map<std::string, Values>;

// A mesh has two axes; {2, a, b} means two stages of {a, b}.
// A causal LM of 100 classes on batches of [4, 2], whose three inputs each have another layout.
Manifest tokenModel(const Shape& mesh);
// MSE, with `x` of [4, 2], `y` of [yRows, 1], and labels of [4].
Manifest regressionModel(const Shape& mesh, int64_t yRows = 4);

// Rows `first` to `end`, where row r is {r, r + 1}.
HostTensor tokenRows(int64_t first, int64_t end, const std::string& name = "input_ids");
HostTensor counting(const std::string& name, const Shape& shape);

std::vector<Record> recordsIn(const std::string& lines);
// Every `stride`-th value of a key, from all the records.
Values allOf(const std::vector<Record>& records, const std::string& key, size_t stride = 1);

class TracingFolder : public testing::Test {
 protected:
  std::filesystem::path at(const std::string& name) const { return scratch_.path() / name; }
  void makeFolder(const Manifest& manifest, const std::string& name = "model") const;
  // It starts a new trace.
  Process start(const Words& words) const;
  // The arguments are split at spaces.
  Outcome call(const std::string& arguments, const std::string& folder = "model") const;
  Outcome train(const std::string& options, const std::string& folder = "model") const;
  // The one error of a call that ends with `status`.
  std::string errorOf(const std::string& arguments, int status = 2) const;
  std::vector<Record> read(const std::string& file) const;
  // The trace without its evaluations, of which every save has one.
  std::vector<Record> stepsSeen() const;
  // The rows of tokenRows that the steps had, in order.
  Values rowsSeen() const { return allOf(stepsSeen(), "input_ids", 2); }

 private:
  TemporaryFolder scratch_;
};

}  // namespace partita
