#include "compiler/verify/verify_inputs.h"

#include <algorithm>

#include "absl/strings/ascii.h"

#include "base/program/labels.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "runtime/core/inputs.h"
#include "runtime/core/random.h"

namespace partita {
namespace {

using Tensors = std::vector<HostTensor>;

HostTensor integers(const std::string& name, const Shape& shape,
                    const std::vector<int64_t>& values) {
  const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
  return {name, DType::I64, shape, {bytes, bytes + values.size() * sizeof(int64_t)}};
}

// Ones, but every other row ends in padding.
HostTensor paddingMask(const PlacedTensor& tensor) {
  const int64_t count = elementCount(tensor.shape);
  const int64_t length = tensor.shape.empty() ? 1 : tensor.shape.back();
  HostTensor mask = {tensor.name, DType::Bool, tensor.shape, std::vector<std::byte>(count)};
  for (int64_t at = 0; at < count; ++at) {
    const bool isPadding = at / length % 2 == 1 && at % length >= length - length / 4;
    mask.bytes[at] = isPadding ? std::byte{0} : std::byte{1};
  }
  return mask;
}

// Each row has several documents, and neighbouring rows' differ in length.
HostTensor documentPositions(const PlacedTensor& tensor) {
  const int64_t length = tensor.shape.back();
  std::vector<int64_t> positions(elementCount(tensor.shape));
  for (int64_t at = 0; at < std::ssize(positions); ++at) {
    positions[at] = at % length % (length / (2 + at / length % 3) + 1);
  }
  return integers(tensor.name, tensor.shape, positions);
}

// Ignored ones give ranks and microbatches unequal counts, which a mean of means gets wrong.
HostTensor drawLabels(const PlacedTensor& tensor, const training::LabelColumn& column) {
  const runtime::RandomStream stream(0, tensor.name);
  const bool isSecond =
      tensor.name == training::kEndPositions || tensor.name == training::kNextSentenceLabel;
  const int64_t firstIgnored = isSecond ? 1 : 3;
  std::vector<int64_t> labels(elementCount(tensor.shape));
  for (int64_t at = 0; at < std::ssize(labels); ++at) {
    labels[at] = at % 7 == firstIgnored ? column.ignoredLabel()
                                        : static_cast<int64_t>(stream.bitsAt(at) % column.classes);
  }
  return integers(tensor.name, tensor.shape, labels);
}

// transformers' usual labels: the tokens, but for those that are masked.
void addTokensAsLabels(Tensors& given) {
  const auto tokens = std::ranges::find(given, "input_ids", &HostTensor::name);
  if (tokens == given.end()) return;
  const auto mask = std::ranges::find(given, "attention_mask", &HostTensor::name);
  const std::vector<double> ids = toDoubles(*tokens);
  std::vector<int64_t> labels(ids.begin(), ids.end());
  if (mask != given.end() && mask->shape == tokens->shape) {
    const std::vector<double> isReal = toDoubles(*mask);
    for (size_t at = 0; at < labels.size(); ++at) {
      if (isReal[at] == 0) labels[at] = training::kIgnoredLabel;
    }
  }
  given.push_back(integers(training::kLabels, tokens->shape, labels));
}

void checkLabels(const HostTensor& labels, int64_t classes) {
  const std::vector<double> values = toDoubles(labels);
  const auto stray = std::ranges::find_if(values, [&](double label) {
    return label != training::kIgnoredLabel &&
           !(label >= 0 && label < static_cast<double>(classes));
  });
  if (stray == values.end()) return;
  const int64_t row = (stray - values.begin()) / (std::ssize(values) / labels.shape.front());
  refuse("row ", row, " has the label ", *stray, "; labels go from 0 to ", classes - 1, ", or are ",
         training::kIgnoredLabel, " to be left out");
}

void makeFirstBatch(const Manifest& manifest, Tensors& given) {
  if (manifest.training->loss == Loss::CausalLm &&
      std::ranges::count(given, training::kLabels, &HostTensor::name) == 0) {
    addTokensAsLabels(given);
  }
  for (const ProgramInput& input : manifest.inputs) {
    const PlacedTensor& wanted = input.tensor;
    const auto tensor = std::ranges::find(given, wanted.name, &HostTensor::name);
    if (tensor == given.end() || wanted.shape.empty() || tensor->shape.empty()) continue;
    if (tensor->shape.front() > wanted.shape.front()) {
      tensor->bytes = runtime::batchOf(*tensor, wanted.shape.front(), 0);
      tensor->shape.front() = wanted.shape.front();
    }
    const auto labels = training::findLabelColumn(manifest, wanted.name);
    if (labels && labels->classes > 0 && !labels->holdsPositions) {
      checkLabels(*tensor, labels->classes);
    }
  }
}

}  // namespace

Tensors drawInputs(const Manifest& manifest, int64_t indexLimit) {
  Tensors inputs = runtime::randomInputs(manifest, indexLimit);
  for (size_t at = 0; at < inputs.size(); ++at) {
    const PlacedTensor& tensor = manifest.inputs[at].tensor;
    const auto labels = training::findLabelColumn(manifest, tensor.name);
    if (labels && labels->classes > 0) {
      inputs[at] = drawLabels(tensor, *labels);
    } else if (tensor.name == training::kPositions && tensor.shape.size() == 2 &&
               !isFloat(tensor.type)) {
      inputs[at] = documentPositions(tensor);
    } else if (tensor.type == DType::Bool ||
               absl::AsciiStrToLower(tensor.name).find("mask") != std::string::npos) {
      inputs[at] = paddingMask(tensor);
    }
  }
  return runtime::bindInputs(manifest, std::move(inputs), [](const std::string&) {});
}

Tensors readInputs(const Manifest& manifest, const std::filesystem::path& file, const Notes& note) {
  Tensors given = readTensors(file);
  try {
    if (manifest.training) makeFirstBatch(manifest, given);
    return runtime::bindInputs(manifest, std::move(given), note);
  } catch (const Error& error) {
    throw Error(error.kind(), concat(printable(file.string()), ": ", error.what()));
  }
}

}  // namespace partita
