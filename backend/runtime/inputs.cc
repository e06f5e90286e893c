#include "backend/runtime/inputs.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <optional>
#include <utility>

#include "backend/runtime/random.h"
#include "base/convert.h"
#include "base/error.h"

namespace partita::runtime {
namespace {

template <class Items, class Name>
std::string listOf(const Items& items, const Name& nameOfItem) {
  constexpr size_t kMostShown = 8;
  std::string list;
  for (size_t at = 0; at < std::min(items.size(), kMostShown); ++at) {
    list += (at > 0 ? ", " : "") + printable(std::invoke(nameOfItem, items[at]));
  }
  return items.empty() ? "none" : items.size() > kMostShown ? list + ", ..." : list;
}

std::string inputNames(const Manifest& manifest) {
  return listOf(manifest.inputs, [](const ProgramInput& input) { return input.tensor.name; });
}

// Whether a few edits, ignoring case, turn one name into the other.
bool looksLike(std::string_view given, std::string_view wanted) {
  std::vector<size_t> distances(wanted.size() + 1);
  std::iota(distances.begin(), distances.end(), 0);
  for (const unsigned char letter : given) {
    size_t diagonal = distances[0]++;
    for (size_t at = 1; at <= wanted.size(); ++at) {
      const bool differs =
          std::tolower(letter) != std::tolower(static_cast<unsigned char>(wanted[at - 1]));
      const size_t best = std::min({distances[at] + 1, distances[at - 1] + 1, diagonal + differs});
      diagonal = std::exchange(distances[at], best);
    }
  }
  return distances.back() <= (wanted.size() + 1) / 3;
}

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

HostTensor convertInput(HostTensor tensor, DType type) {
  if (tensor.type == type && type != DType::Bool) return tensor;
  const int64_t count = elementCount(tensor.shape);
  const auto convertTo = [&](DType target, const auto&... reason) {
    std::vector<std::byte> bytes(count * byteWidth(target));
    if (const auto at =
            convertElements(tensor.type, tensor.bytes.data(), target, bytes.data(), count)) {
      refuse("input ", printable(tensor.name), " holds ",
             elementToString(tensor.type, tensor.bytes.data(), *at), reason...);
    }
    return bytes;
  };
  // Only a mask may come as the other kind of number: anything else is likely the wrong tensor.
  if (type == DType::Bool) {
    tensor.bytes = convertTo(type, ", but is a mask of 0 and 1");
  } else {
    if (isFloat(tensor.type) != isFloat(type)) {
      convertTo(DType::Bool, " as ", nameOf(tensor.type), ", but the model takes ",
                isFloat(type) ? "floats" : "integers");
    }
    tensor.bytes = convertTo(type, ", which does not fit in ", nameOf(type));
  }
  tensor.type = type;
  return tensor;
}

template <class T>
HostTensor tensorOf(const std::string& name, DType type, const Shape& shape,
                    const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const std::byte*>(values.data());
  return {name, type, shape, {bytes, bytes + values.size() * sizeof(T)}};
}

HostTensor filled(const ProgramInput& input, const Shape& shape) {
  const std::vector<int64_t> values(elementCount(shape), *input.fill);
  const DType type = input.tensor.type;
  HostTensor tensor{input.tensor.name, type, shape,
                    std::vector<std::byte>(values.size() * byteWidth(type))};
  if (convertElements(DType::I64, values.data(), type, tensor.bytes.data(), std::ssize(values))) {
    fail("the default of input ", printable(tensor.name), " does not fit in ", nameOf(type));
  }
  return tensor;
}

Shape withRows(const Manifest& manifest, Shape shape, int64_t rows) {
  if (manifest.batchRows != 0) shape[0] = rows;
  return shape;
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
             manifest.batchRows != 0 ? " (with any number of rows)" : "");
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

std::optional<int64_t> smallestTable(const Manifest& manifest, const std::string& input) {
  std::optional<int64_t> smallest;
  for (const IndexCheck& check : manifest.indexChecks) {
    if (std::ranges::count(check.inputs, input) == 0) continue;
    smallest = std::min(check.size, smallest.value_or(check.size));
  }
  return smallest;
}

}  // namespace

std::vector<HostTensor> bindInputs(const Manifest& manifest, std::vector<HostTensor> given,
                                   const NoteSink& note) {
  if (given.size() == 1 && given[0].name.empty()) nameLoneTensor(manifest, given[0]);
  const std::string givenNames = listOf(given, &HostTensor::name);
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
      continue;
    }
    if (!input.fill) {
      refuse("input ", printable(name), " of shape ", toString(input.tensor.shape),
             " is missing; the tensors given are: ", givenNames);
    }
    for (const std::string& extra : extras) {
      if (!looksLike(extra, name)) continue;
      refuse("the model has no input ", printable(extra), "; rename it to ", printable(name),
             ", or remove it");
    }
  }

  const int64_t rows = checkShapes(manifest, found);
  std::vector<HostTensor> bound;
  for (size_t at = 0; at < found.size(); ++at) {
    const ProgramInput& input = manifest.inputs[at];
    bound.push_back(found[at] ? convertInput(std::move(*found[at]), input.tensor.type)
                              : filled(input, withRows(manifest, input.tensor.shape, rows)));
  }
  if (!extras.empty()) {
    note(concat("ignoring ", listOf(extras, std::identity()), ": the model's inputs are ",
                inputNames(manifest)));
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

}  // namespace partita::runtime
