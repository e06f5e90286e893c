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
void nameLoneTensor(const Manifest& manifest, HostTensor& tensor) {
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
void addSettings(const Manifest& manifest, std::vector<HostTensor>& given) {
  for (const ProgramInput& input : manifest.inputs) {
    const PlacedTensor& tensor = input.tensor;
    if (!isSetting(input) || std::ranges::count(given, tensor.name, &HostTensor::name) > 0)
      continue;
    if (tensor.name == training::kDrops) given.push_back(filledTensor(tensor, {}, 1));
    if (tensor.name == training::kRandomKey) {
      given.push_back(filledTensor(tensor, {}, randomKeyOf(0, 1)));
    }
  }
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
int64_t checkShapes(const Manifest& manifest, const std::vector<std::optional<HostTensor>>& found) {
  const HostTensor* first = nullptr;
  for (size_t at = 0; at < found.size(); ++at) {
    if (!found[at]) continue;
    const HostTensor& tensor = *found[at];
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

std::vector<HostTensor> bindInputs(const Manifest& manifest, std::vector<HostTensor> given,
                                   const NoteSink& note) {
  if (given.size() == 1 && given[0].name.empty()) nameLoneTensor(manifest, given[0]);
  std::vector<std::string> givenNames(given.size());
  std::ranges::transform(given, givenNames.begin(), &HostTensor::name);
  if (manifest.training) addSettings(manifest, given);
  const auto isInput = [&](const HostTensor& tensor) {
    return std::ranges::any_of(manifest.inputs, [&](const ProgramInput& input) {
      return input.tensor.name == tensor.name;
    });
  };
  std::vector<std::string> extras;
  for (const HostTensor& tensor : given) {
    if (!isInput(tensor)) extras.push_back(tensor.name);
  }

  std::vector<std::optional<HostTensor>> found;
  for (const ProgramInput& input : manifest.inputs) {
    const std::string& name = input.tensor.name;
    const auto tensor = std::ranges::find(given, name, &HostTensor::name);
    found.emplace_back();
    if (tensor != given.end()) {
      found.back() = *tensor;
      if (training::findLabelColumn(manifest, name)) {
        found.back()->shape = training::labelShapeFor(tensor->shape, input.tensor.shape);
      }
      continue;
    }
    if (!input.fill) {
      refuse("input ", printable(name), " of shape ", toString(input.tensor.shape),
             " is missing; the tensors given are: ", listNames(givenNames));
    }
    refuseMisspelling(name, extras);
  }
  for (const std::string& extra : extras) checkExtra(manifest, extra);

  const int64_t rows = checkShapes(manifest, found);
  std::vector<HostTensor> bound;
  for (size_t at = 0; at < found.size(); ++at) {
    const ProgramInput& input = manifest.inputs[at];
    bound.push_back(found[at]
                        ? convertInput(std::move(*found[at]), input.tensor.type)
                        : filledTensor(input.tensor, withRows(manifest, input.tensor.shape, rows),
                                       input.fill.value_or(0)));
    const auto labels = training::findLabelColumn(manifest, input.tensor.name);
    if (!labels) continue;
    checkLabels(*labels, bound.back(), [&](int64_t element) {
      const Shape& shape = input.tensor.shape;
      return concat("row ", element / (elementCount(shape) / shape[0]), " of ", labels->name);
    });
  }
  if (!extras.empty()) {
    note(concat("ignoring ", listNames(extras), ": the model's inputs are ", inputNames(manifest)));
  }
  return bound;
}

std::vector<std::byte> batchOf(const HostTensor& bound, int64_t batchRows, int64_t firstRow) {
  if (batchRows == 0) return bound.bytes;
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
