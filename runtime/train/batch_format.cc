#include "runtime/train/batch_format.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/tensor_formats.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {
namespace {

constexpr const char* kTokens = "input_ids";

std::string withAnyRows(const Shape& shape) {
  std::string text = "[rows";
  for (size_t dim = 1; dim < shape.size(); ++dim) text += concat(", ", shape[dim]);
  return text + "]";
}

std::string describeRows(const Column& column, int64_t rows) {
  return concat(printable(column.name()), " has ", rows, " rows, at ", column.input.tensor.shape[0],
                " a step");
}

}  // namespace

Shape Column::shapeFor(int64_t examples) const {
  Shape shape = input.tensor.shape;
  shape[0] = examples * rowsPerExample;
  return shape;
}

const ProgramTraining& requireOptimizer(const Manifest& manifest) {
  if (!manifest.training) {
    refuse("this model was compiled for `", manifest.generation ? "generate" : "run",
           "`; to `train` it, compile it with --train");
  }
  if (manifest.training->optimizer == Optimizer::None) {
    refuse("this step has no optimizer: `run` returns its gradients, and to `train` the model, ",
           "compile it with --optimizer sgd or adamw");
  }
  return *manifest.training;
}

BatchFormat::BatchFormat(const Manifest& manifest)
    : manifest_(manifest),
      training_(requireOptimizer(manifest)),
      labelColumns_(training::labelColumnsOf(manifest)) {
  for (ProgramInput input : manifest.inputs) {
    Shape& shape = input.tensor.shape;
    if (isSetting(input) || elementCount(shape) == 0) continue;
    if (shape.empty()) shape = {1};
    examplesPerStep_ = std::gcd(examplesPerStep_, shape[0]);
    columns_.push_back({std::move(input)});
  }
  if (columns_.empty()) refuse("this step has no inputs, so there is no data to train it on");
  for (Column& column : columns_) {
    column.rowsPerExample = column.input.tensor.shape[0] / examplesPerStep_;
  }
  if (labelColumns_.empty()) return;
  labels_ = lossInput(labelColumns_[0].name);
  for (const training::LabelColumn& labels : labelColumns_) {
    if (labels.classes > 0) paddingMarks_[lossInput(labels.name)] = labels.ignoredLabel();
  }
  if (labelColumns_[0].classes == 0 || find(training::kRealRows)) {
    paddingMarks_[lossInput(training::kRealRows)] = 0;
  }
  if (training_.loss == Loss::CausalLm) findTokens();
}

size_t BatchFormat::lossInput(const std::string& name) const {
  const std::optional<size_t> column = find(name);
  if (!column) fail("program.json: the training step lacks an input of its loss");
  return *column;
}

Shape BatchFormat::shapeAs(size_t column, const Shape& given) const {
  const PlacedTensor& input = columns_[column].input.tensor;
  const bool isLabels =
      std::ranges::count(labelColumns_, input.name, &training::LabelColumn::name) > 0;
  return isLabels ? training::labelShapeFor(given, input.shape) : given;
}

void BatchFormat::checkShape(size_t column, const Shape& given) const {
  const Shape shape = shapeAs(column, given);
  const Shape& wanted = columns_[column].input.tensor.shape;
  if (!shape.empty() &&
      std::equal(shape.begin() + 1, shape.end(), wanted.begin() + 1, wanted.end()))
    return;
  const bool hasOneForEachClass =
      column == labels_ && wanted.size() == 1 && shape.size() == 2 && shape[1] == training_.classes;
  refuse("column ", printable(columns_[column].name()), " has shape ", toString(shape),
         ", but the model was compiled for ", withAnyRows(wanted),
         hasOneForEachClass ? "; if a row may have several classes, set problem_type to "
                              "multi_label_classification in the model's config.json"
                            : "");
}

void BatchFormat::findTokens() {
  const PlacedTensor labels = columns_[labels_].input.tensor;
  std::vector<size_t> candidates;
  for (size_t at = 0; at < columns_.size(); ++at) {
    const Column& column = columns_[at];
    if (at == labels_ || column.input.tensor.shape != labels.shape) continue;
    if (column.name() == training::kAttentionMask) {
      mask_ = at;
    } else if (!isFloat(column.type()) && column.type() != DType::Bool && !column.input.fill) {
      candidates.push_back(at);
      if (column.name() == kTokens) tokens_ = at;
    }
  }
  if (candidates.size() == 1) tokens_ = candidates[0];
  if (!tokens_ || find(training::kAttentionMask)) return;
  mask_ = columns_.size();
  columns_.push_back(
      {.input = {{.name = training::kAttentionMask, .shape = labels.shape, .type = DType::Bool}, 1},
       .rowsPerExample = columns_[labels_].rowsPerExample,
       .isFed = false});
}

bool BatchFormat::hasEqualColumns() const {
  return std::ranges::all_of(columns_,
                             [](const Column& column) { return column.rowsPerExample == 1; });
}

std::optional<size_t> BatchFormat::find(const std::string& name) const {
  const auto found = std::ranges::find(columns_, name, &Column::name);
  return found == columns_.end() ? std::nullopt : std::optional<size_t>(found - columns_.begin());
}

bool BatchFormat::isRequired(size_t column) const {
  return !columns_[column].input.fill && (column != labels_ || !tokens_);
}

BatchFormat::Match BatchFormat::match(const std::vector<StoredTensor>& tensors) const {
  Match match{.sources = std::vector<std::optional<size_t>>(columns_.size())};
  std::vector<std::string> names;
  for (const StoredTensor& tensor : tensors) {
    if (const std::optional<size_t> column = find(tensor.name)) {
      if (match.sources[*column]) refuse("column ", printable(tensor.name), " is given twice");
      match.sources[*column] = names.size();
    } else {
      match.extras.push_back(tensor.name);
    }
    names.push_back(tensor.name);
  }
  std::string first;
  for (size_t at = 0; at < columns_.size(); ++at) {
    const Column& column = columns_[at];
    const std::optional<size_t> source = match.sources[at];
    if (!source && isRequired(at)) {
      refuse("column ", printable(column.name()), " of shape ",
             withAnyRows(column.input.tensor.shape),
             " is missing; the columns given are: ", listNames(names));
    }
    if (!source) {
      refuseMisspelling(column.name(), match.extras);
      continue;
    }
    checkShape(at, tensors[*source].shape);
    const int64_t rows = tensors[*source].shape[0];
    if (first.empty()) {
      match.examples = rows / column.rowsPerExample;
      first = describeRows(column, rows);
      if (rows % column.rowsPerExample == 0) continue;
      refuse("the columns give unequal numbers of steps: ", first, ", and to match the others it ",
             "needs a multiple of ", column.rowsPerExample);
    }
    if (rows == match.examples * column.rowsPerExample) continue;
    refuse("the columns give unequal numbers of steps: ", first, ", and ",
           describeRows(column, rows), "; they part at row ",
           std::min(rows, match.examples * column.rowsPerExample), " of ",
           printable(column.name()));
  }
  for (const std::string& extra : match.extras) {
    checkExtra(manifest_, extra);
    if (extra != "shift_labels" || training_.loss != Loss::CausalLm) continue;
    refuse("transformers would train on the column shift_labels, but this step shifts labels ",
           "itself; remove it, or rename it to labels and compile with --loss cross-entropy");
  }
  return match;
}

HostTensor BatchFormat::labelsFromTokens(const Examples& examples) const {
  HostTensor labels = convertInput(examples[tokens_.value_or(0)], DType::I64);
  labels.name = training::kLabels;
  if (!mask_) return labels;
  const std::vector<double> mask = toDoubles(examples[*mask_]);
  for (size_t at = 0; at < mask.size(); ++at) {
    if (mask[at] != 0) continue;
    std::memcpy(&labels.bytes[at * sizeof(int64_t)], &training::kIgnoredLabel, sizeof(int64_t));
  }
  return labels;
}

Examples BatchFormat::complete(std::vector<std::optional<HostTensor>> given, int64_t examples,
                               const RowNamer& nameRow) const {
  const auto namerOf = [&](size_t column) {
    return [&, column](int64_t element) {
      const Column& named = columns_[column];
      return nameRow(column, element / (elementCount(named.shapeFor(1)) / named.rowsPerExample));
    };
  };
  const bool makesLabels = tokens_ && !given[labels_];
  Examples all(columns_.size());
  for (size_t at = 0; at < columns_.size(); ++at) {
    const Column& column = columns_[at];
    if (std::optional<HostTensor>& tensor = given[at]) {
      tensor->shape = shapeAs(at, tensor->shape);
      all[at] = convertInput(std::move(*tensor), column.type(), namerOf(at));
    } else if (const std::optional<int64_t> fill = column.input.fill) {
      all[at] = filledTensor(column.input.tensor, column.shapeFor(examples), *fill);
    }
  }
  if (makesLabels) all[labels_] = convertInput(labelsFromTokens(all), columns_[labels_].type());
  for (const training::LabelColumn& labels : labelColumns_) {
    const size_t at = lossInput(labels.name);
    checkLabels(labels, all[at], namerOf(makesLabels ? tokens_.value_or(0) : at));
  }
  return all;
}

Examples BatchFormat::bind(std::vector<HostTensor> tensors) const {
  std::vector<StoredTensor> headers;
  for (const HostTensor& tensor : tensors) {
    const std::string what = concat("column ", printable(tensor.name));
    if (std::ssize(tensor.bytes) != checkedByteCount(tensor.type, tensor.shape, what)) {
      refuse(what, ": ", tensor.bytes.size(), " bytes do not make ", nameOf(tensor.type),
             toString(tensor.shape));
    }
    headers.push_back({tensor.name, tensor.type, tensor.shape});
  }
  const Match found = match(headers);
  std::vector<std::optional<HostTensor>> given(columns_.size());
  for (size_t at = 0; at < given.size(); ++at) {
    if (const auto source = found.sources[at]) given[at] = std::move(tensors[*source]);
  }
  return complete(std::move(given), found.examples, [&](size_t column, int64_t row) {
    return concat("row ", row, " of ", printable(columns_[column].name()));
  });
}

int64_t BatchFormat::countOf(const Examples& examples) const {
  return examples.empty() ? 0 : examples[0].shape[0] / columns_[0].rowsPerExample;
}

Examples BatchFormat::part(const Examples& examples, const Range& range) const {
  Examples part;
  for (size_t at = 0; at < columns_.size(); ++at) {
    const Column& column = columns_[at];
    const auto start = examples[at].bytes.begin();
    part.push_back(
        {column.name(),
         column.type(),
         column.shapeFor(range.size()),
         {start + range.begin * column.exampleBytes(), start + range.end * column.exampleBytes()}});
  }
  return part;
}

void BatchFormat::ignore(Examples& examples) const {
  for (const auto& [column, mark] : paddingMarks_) {
    examples[column] = filledTensor(columns_[column].input.tensor, examples[column].shape, mark);
  }
}

void append(Examples& examples, const Examples& more) {
  if (examples.empty()) {
    examples = more;
    return;
  }
  for (size_t at = 0; at < more.size(); ++at) {
    examples[at].shape[0] += more[at].shape[0];
    examples[at].bytes.insert(examples[at].bytes.end(), more[at].bytes.begin(),
                              more[at].bytes.end());
  }
}

}  // namespace partita::runtime
