#include "runtime/core/inputs.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/random.h"

namespace partita::runtime {
namespace {

// A .npy file's tensor has no name.
void nameLoneTensor(const Manifest& manifest, LentTensor& tensor) {
  const auto isRequired = [&](const ProgramInput& input) {
    return !input.fill || manifest.inputs.size() == 1;
  };
  if (std::ranges::count_if(manifest.inputs, isRequired) != 1) {
    refuse("a .npy file holds one unnamed tensor, but the model's inputs are ",
           inputNames(manifest), "; use .safetensors or .npz");
  }
  tensor.name = std::ranges::find_if(manifest.inputs, isRequired)->tensor.name;
}

template <class T>
HostTensor tensorOf(const std::string& name, DType type, const Shape& shape,
                    const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
  return {name, type, shape, {bytes, bytes + values.size() * sizeof(T)}};
}

// For a step that only returns its gradients: dropout is as in the first step of `train`.
std::optional<int64_t> valueOfSetting(const std::string& name) {
  if (name == training::kDrops) return 1;
  return name == training::kRandomKey ? std::optional(randomKeyOf(0, 1)) : std::nullopt;
}

Shape withRows(const Manifest& manifest, Shape shape, int64_t rows) {
  if (manifest.batchRows != 0) shape[0] = rows;
  return shape;
}

bool hasOtherRows(const Shape& given, const Shape& wanted) {
  return !given.empty() && given.size() == wanted.size() &&
         std::equal(given.begin() + 1, given.end(), wanted.begin() + 1);
}

// Returns how many rows the tensors have.
int64_t checkShapes(const Manifest& manifest, const std::vector<std::optional<LentTensor>>& found) {
  const LentTensor* first = nullptr;
  for (size_t at = 0; at < found.size(); ++at) {
    if (!found[at]) continue;
    const LentTensor& tensor = *found[at];
    const Shape& wanted = manifest.inputs[at].tensor.shape;
    if (tensor.shape.size() != wanted.size() ||
        withRows(manifest, tensor.shape, manifest.batchRows) != wanted) {
      refuse("input ", printable(tensor.name), " has shape ", toString(tensor.shape),
             ", but the model was compiled for ", toString(wanted),
             manifest.batchRows != 0 ? " (with any number of rows)"
             : hasOtherRows(tensor.shape, wanted)
                 ? "; its rows may affect each other, so compile it for this many"
                 : "");
    }
    if (std::ssize(tensor.bytes) != elementCount(tensor.shape) * byteWidth(tensor.type)) {
      refuse("input ", printable(tensor.name), ": ", tensor.bytes.size(), " bytes do not make ",
             nameOf(tensor.type), toString(tensor.shape));
    }
    if (!first) first = &tensor;
    if (manifest.batchRows != 0 && tensor.shape[0] != first->shape[0]) {
      refuse("input ", printable(tensor.name), " has shape ", toString(tensor.shape), " and input ",
             printable(first->name), " has ", toString(first->shape),
             ": they need the same number of rows");
    }
  }
  return first && manifest.batchRows != 0 ? first->shape[0] : manifest.batchRows;
}

}  // namespace

void MatchedInputs::noteExtras(const Manifest& manifest, const NoteSink& note) const {
  if (extras.empty()) return;
  note(concat("ignoring ", listNames(extras), ": the model's inputs are ", inputNames(manifest)));
}

MatchedInputs matchInputs(const Manifest& manifest, std::vector<LentTensor> given,
                          bool needsSettings) {
  if (given.size() == 1 && given[0].name.empty()) nameLoneTensor(manifest, given[0]);
  const auto isOwnSetting = [&](const ProgramInput& input) {
    return manifest.training && isSetting(input);
  };
  MatchedInputs matched;
  std::vector<std::string> givenNames;
  for (const LentTensor& tensor : given) {
    givenNames.push_back(tensor.name);
    const ProgramInput* input = findTensor(manifest.inputs, tensor.name);
    if (!input || (isOwnSetting(*input) && !needsSettings)) matched.extras.push_back(tensor.name);
  }

  std::vector<std::optional<LentTensor>> found;
  for (const ProgramInput& input : manifest.inputs) {
    const std::string& name = input.tensor.name;
    found.emplace_back();
    if (isOwnSetting(input) && !needsSettings) continue;
    if (const auto tensor = std::ranges::find(given, name, &LentTensor::name);
        tensor != given.end()) {
      found.back() = *tensor;
      if (training::findLabelColumn(manifest, name)) {
        found.back()->shape = training::labelShapeFor(tensor->shape, input.tensor.shape);
      }
    } else if (const auto value = isOwnSetting(input) ? valueOfSetting(name) : std::nullopt) {
      found.back() = matched.made.emplace_back(filledTensor(input.tensor, {}, *value));
    } else if (input.fill) {
      refuseMisspelling(name, matched.extras);
    } else {
      refuse("input ", printable(name), " of shape ", toString(input.tensor.shape),
             " is missing; the tensors given are: ", listNames(givenNames));
    }
  }
  for (const std::string& extra : matched.extras) checkExtra(manifest, extra);

  matched.rows = checkShapes(manifest, found);
  for (size_t at = 0; at < found.size(); ++at) {
    const ProgramInput& input = manifest.inputs[at];
    const Shape& shape = input.tensor.shape;
    if (isOwnSetting(input) && !needsSettings) continue;
    if (!found[at]) {
      found[at] = matched.made.emplace_back(filledTensor(
          input.tensor, withRows(manifest, shape, matched.rows), input.fill.value_or(0)));
    }
    const LentTensor& tensor = matched.tensors.emplace_back(std::move(*found[at]));
    const auto labels = training::findLabelColumn(manifest, tensor.name);
    if (!labels) continue;
    checkLabels(*labels, convertInput(tensor.copy(), input.tensor.type), [&](int64_t element) {
      return concat("row ", element / (elementCount(shape) / shape[0]), " of ", labels->name);
    });
  }
  return matched;
}

std::vector<HostTensor> bindInputs(const Manifest& manifest, std::vector<HostTensor> given,
                                   const NoteSink& note) {
  const MatchedInputs matched = matchInputs(manifest, {given.begin(), given.end()});
  std::vector<HostTensor> bound;
  bound.reserve(matched.tensors.size());
  for (size_t at = 0; at < matched.tensors.size(); ++at) {
    bound.push_back(convertInput(matched.tensors[at].copy(), manifest.inputs[at].tensor.type));
  }
  matched.noteExtras(manifest, note);
  return bound;
}

std::vector<std::byte> batchOf(const LentTensor& bound, int64_t batchRows, int64_t firstRow) {
  if (batchRows == 0) return {bound.bytes.begin(), bound.bytes.end()};
  const int64_t rows = bound.shape[0], rowBytes = std::ssize(bound.bytes) / rows;
  std::vector<std::byte> batch(batchRows * rowBytes);
  for (int64_t row = 0; row < batchRows; ++row) {
    std::copy_n(bound.bytes.begin() + std::min(firstRow + row, rows - 1) * rowBytes, rowBytes,
                batch.begin() + row * rowBytes);
  }
  return batch;
}

std::vector<HostTensor> randomInputs(const Manifest& manifest, int64_t indexLimit) {
  std::vector<HostTensor> inputs;
  for (const ProgramInput& input : manifest.inputs) {
    const PlacedTensor& tensor = input.tensor;
    const RandomStream stream(0, tensor.name);
    const int64_t count = elementCount(tensor.shape);
    if (isFloat(tensor.type)) {
      std::vector<float> values(count);
      stream.drawNormal(0, count, 1, values.data());
      inputs.push_back(tensorOf(tensor.name, DType::F32, tensor.shape, values));
      continue;
    }
    std::vector<int64_t> values(count, 1);
    const std::optional<int64_t> table = smallestTable(manifest, tensor.name);
    if (table && input.fill != 1 && tensor.type != DType::Bool) {
      const auto limit = static_cast<uint64_t>(std::clamp<int64_t>(*table, 1, indexLimit));
      for (int64_t at = 0; at < count; ++at) values[at] = stream.bitsAt(at) % limit;
    }
    inputs.push_back(tensorOf(tensor.name, DType::I64, tensor.shape, values));
  }
  return inputs;
}

bool mayHide(const ProgramInput& input, std::span<const std::byte> elements) {
  if (!input.neutral) return false;
  std::vector<std::byte> neutral(byteWidth(input.tensor.type));
  if (convertElements(DType::I64, &*input.neutral, input.tensor.type, neutral.data(), 1))
    return true;
  for (size_t at = 0; at < elements.size(); at += neutral.size()) {
    if (!std::ranges::equal(elements.subspan(at, neutral.size()), neutral)) return true;
  }
  return false;
}

}  // namespace partita::runtime
