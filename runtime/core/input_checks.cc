#include "runtime/core/input_checks.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/convert.h"

namespace partita::runtime {

std::string listNames(const std::vector<std::string>& names) {
  constexpr size_t kMostShown = 8;
  std::string list;
  for (size_t at = 0; at < std::min(names.size(), kMostShown); ++at) {
    list += (at > 0 ? ", " : "") + printable(names[at]);
  }
  return names.empty() ? "none" : names.size() > kMostShown ? list + ", ..." : list;
}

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

void refuseMisspelling(const std::string& absent, const std::vector<std::string>& extras) {
  for (const std::string& extra : extras) {
    if (!looksLike(extra, absent)) continue;
    refuse("the model has no input ", printable(extra), "; rename it to ", printable(absent),
           ", or remove it");
  }
}

void checkExtra(const Manifest& manifest, const std::string& name) {
  if (name != "position_ids" && name != "token_type_ids") return;
  refuse("the model has no input ", name, ", and ignoring it would give other numbers than ",
         "transformers does; remove it", name == "position_ids" ? ", or compile with --packed" : "",
         ". The model's inputs are ", inputNames(manifest));
}

std::string inputNames(const Manifest& manifest) {
  std::vector<std::string> names;
  for (const ProgramInput& input : manifest.inputs) {
    if (!manifest.training || !input.tensor.name.starts_with(training::kReservedPrefix)) {
      names.push_back(input.tensor.name);
    }
  }
  return listNames(names);
}

HostTensor convertInput(HostTensor tensor, DType type, const ElementNamer& nameElement) {
  if (tensor.type == type && type != DType::Bool) return tensor;
  const int64_t count = elementCount(tensor.shape);
  const auto convertTo = [&](DType target, const auto&... reason) {
    std::vector<std::byte> bytes(count * byteWidth(target));
    if (const auto at =
            convertElements(tensor.type, tensor.bytes.data(), target, bytes.data(), count)) {
      refuse(nameElement ? nameElement(*at) : "input " + printable(tensor.name), " holds ",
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

HostTensor filledTensor(const PlacedTensor& input, const Shape& shape, int64_t value) {
  const std::vector<int64_t> values(elementCount(shape), value);
  HostTensor tensor{input.name, input.type, shape,
                    std::vector<std::byte>(values.size() * byteWidth(input.type))};
  if (convertElements(DType::I64, values.data(), input.type, tensor.bytes.data(),
                      std::ssize(values))) {
    fail("the default of input ", printable(tensor.name), " does not fit in ", nameOf(input.type));
  }
  return tensor;
}

void checkLabels(const training::LabelColumn& column, const HostTensor& labels,
                 const ElementNamer& nameElement) {
  if (column.classes == 0 || column.holdsPositions) return;
  const std::vector<double> values = toDoubles(labels);
  const auto stray = std::ranges::find_if(values, [&](double label) {
    return label != training::kIgnoredLabel &&
           (label < 0 || label >= static_cast<double>(column.classes));
  });
  if (stray == values.end()) return;
  const int64_t at = stray - values.begin();
  refuse(nameElement(at), " holds ", elementToString(labels.type, labels.bytes.data(), at),
         ", which is out of range: a label is from 0 to ", column.classes - 1, ", or ",
         training::kIgnoredLabel, " to be left out");
}

bool isSetting(const ProgramInput& input) {
  const std::string& name = input.tensor.name;
  return name.starts_with(training::kReservedPrefix) && name != training::kRealRows;
}

std::optional<int64_t> smallestTable(const Manifest& manifest, const std::string& input) {
  std::optional<int64_t> smallest;
  for (const IndexCheck& check : manifest.indexChecks) {
    if (std::ranges::count(check.inputs, input) == 0) continue;
    smallest = std::min(check.size, smallest.value_or(check.size));
  }
  return smallest;
}

std::string describeFault(const IndexCheck& check, int64_t index) {
  std::string names;
  for (const std::string& name : check.inputs)
    names += (names.empty() ? "" : ", ") + printable(name);
  return concat("the index ", index, names.empty() ? "" : " from input ", names,
                " is out of range for ", printable(check.op), ", whose table has ", check.size,
                " entries");
}

}  // namespace partita::runtime
