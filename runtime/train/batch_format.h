#pragma once

// What a training step takes of the data. An example is the least that can be taken of every
// column alike: one row of each, unless the inputs' first dimensions differ.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/program/labels.h"
#include "base/program/manifest.h"
#include "base/tensors/tensor_file.h"

namespace partita::runtime {

struct Column {
  ProgramInput input;  // A scalar has the shape [1].
  int64_t rowsPerExample = 1;
  // False for a mask that only decides which tokens are labels.
  bool isFed = true;

  const std::string& name() const { return input.tensor.name; }
  DType type() const { return input.tensor.type; }
  Shape shapeFor(int64_t examples) const;
  int64_t exampleBytes() const { return elementCount(shapeFor(1)) * byteWidth(type()); }
};

// Some examples: a tensor for each column, in its type.
using Examples = std::vector<HostTensor>;

// Refuses a step that does not train.
const ProgramTraining& requireOptimizer(const Manifest& manifest);

class BatchFormat {
 public:
  // Which of some tensors holds each column.
  struct Match {
    std::vector<std::optional<size_t>> sources;
    int64_t examples = 0;
    std::vector<std::string> extras;
  };
  // Starts a refusal about a column's row.
  using RowNamer = std::function<std::string(size_t column, int64_t row)>;

  // The manifest outlives it.
  explicit BatchFormat(const Manifest& manifest);

  const std::vector<Column>& columns() const { return columns_; }
  const ProgramTraining& training() const { return training_; }
  const std::vector<training::LabelColumn>& labels() const { return labelColumns_; }
  int64_t examplesPerStep() const { return examplesPerStep_; }
  bool hasEqualColumns() const;
  // The examples of each step that a rank supplies.
  Range shareOf(int rank, int ranks) const { return sliceOf(examplesPerStep_, ranks, rank); }
  std::optional<size_t> find(const std::string& name) const;
  bool isRequired(size_t column) const;

  // Refuses missing columns, wrong shapes, and columns that give unequal numbers of steps.
  Match match(const std::vector<StoredTensor>& tensors) const;
  // From a tensor for each column that has a source: converts, checks and fills in.
  Examples complete(std::vector<std::optional<HostTensor>> given, int64_t examples,
                    const RowNamer& nameRow) const;
  // Both of the above, for tensors in memory.
  Examples bind(std::vector<HostTensor> tensors) const;

  int64_t countOf(const Examples& examples) const;
  Examples part(const Examples& examples, const Range& range) const;
  // Takes the examples out of the loss.
  void ignore(Examples& examples) const;
  // Whether `ignore` sets the column, and to what.
  bool marksPadding(size_t column) const { return paddingMarks_.contains(column); }
  int64_t paddingMark(size_t column) const { return paddingMarks_.at(column); }

 private:
  size_t lossInput(const std::string& name) const;
  void findTokens();
  // The shape that a tensor given for the column is taken to have.
  Shape shapeAs(size_t column, const Shape& given) const;
  void checkShape(size_t column, const Shape& given) const;
  HostTensor labelsFromTokens(const Examples& examples) const;

  const Manifest& manifest_;
  const ProgramTraining& training_;
  std::vector<Column> columns_;
  int64_t examplesPerStep_ = 0;
  std::vector<training::LabelColumn> labelColumns_;
  size_t labels_ = 0;  // The first of those, if there are any.
  std::map<size_t, int64_t> paddingMarks_;
  std::optional<size_t> tokens_, mask_;  // What a causal LM's labels can be made from.
};

void append(Examples& examples, const Examples& more);

}  // namespace partita::runtime
