#include <algorithm>
#include <cctype>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

std::string storedName(DType type) {
  std::string name = nameOf(type);
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

DType typeIn(const Json& entry, const std::string& where) {
  const auto field = entry.find("dtype");
  if (field == entry.end() || !field->is_string()) refuse(where, " has no dtype");
  const auto name = field->get<std::string>();
  for (const DType type : kValuesOf<DType>) {
    if (storedName(type) == name) return type;
  }
  refuse(where, " has the unsupported type ", printable(name));
}

std::vector<int64_t> countsIn(const Json& entry, const char* key, const std::string& where) {
  const auto field = entry.find(key);
  if (field == entry.end() || !field->is_array()) refuse(where, " has no ", key);
  std::vector<int64_t> counts;
  for (const Json& count : *field) {
    if (!count.is_number_unsigned() ||
        count.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
      refuse(where, " has something other than a count in its ", key);
    }
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

void checkDisjoint(const std::vector<StoredTensor>& inOrder, const std::string& where) {
  int64_t end = 0;
  for (const StoredTensor& tensor : inOrder) {
    const int64_t size = elementCount(tensor.shape) * byteWidth(tensor.type);
    if (size == 0) continue;
    if (tensor.offset < end)
      refuse(where, ": tensor ", printable(tensor.name), " overlaps another");
    end = tensor.offset + size;
  }
}

}  // namespace

std::vector<StoredTensor> parseSafetensorsHeader(std::string_view file, const std::string& where) {
  if (file.size() < 10) refuse(where, ": is cut off: it has only ", file.size(), " bytes");
  const uint64_t headerSize = fromLittleEndian(file.substr(0, 8));
  if (headerSize > kLargestHeader) refuse(where, ": is not a safetensors file");
  if (headerSize > file.size() - 8) refuse(where, ": is cut off within its safetensors header");
  checkJsonDepth(file.substr(8, headerSize), where);
  const Json header = Json::parse(file.substr(8, headerSize), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse(where, ": its safetensors header is not a JSON object");

  const auto dataStart = static_cast<int64_t>(8 + headerSize);
  const int64_t dataSize = std::ssize(file) - dataStart;
  std::vector<StoredTensor> tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() == "__metadata__") continue;
    const std::string what = concat(where, ": tensor ", printable(entry.key()));
    StoredTensor tensor{entry.key(), typeIn(*entry, what), countsIn(*entry, "shape", what)};
    const int64_t size = checkedByteCount(tensor.type, tensor.shape, what);
    const std::vector<int64_t> span = countsIn(*entry, "data_offsets", what);
    if (span.size() != 2 || span[1] - span[0] != size) {
      refuse(what, " needs ", size, " bytes, but its data_offsets are ", toString(span));
    }
    if (span[1] > dataSize) {
      refuse(what, " is cut off: ", span[1] - dataSize, " bytes are missing");
    }
    tensor.offset = dataStart + span[0];
    tensors.push_back(std::move(tensor));
  }
  std::ranges::sort(
      tensors, {}, [](const StoredTensor& tensor) { return std::tie(tensor.offset, tensor.name); });
  checkDisjoint(tensors, where);
  return tensors;
}

std::string layOutSafetensors(std::vector<StoredTensor>& tensors,
                              const std::map<std::string, std::string>& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t end = 0;
  for (StoredTensor& tensor : tensors) {
    tensor.offset = end;
    end += elementCount(tensor.shape) * byteWidth(tensor.type);
    header[tensor.name] = {{"dtype", storedName(tensor.type)},
                           {"shape", tensor.shape},
                           {"data_offsets", {tensor.offset, end}}};
  }
  std::string text = header.dump();
  text.resize(roundUp(std::ssize(text), 8), ' ');
  for (StoredTensor& tensor : tensors) tensor.offset += 8 + std::ssize(text);
  return toLittleEndian(text.size(), 8) + text;
}

void writeSafetensors(const std::vector<HostTensor>& tensors, AtomicFile& file) {
  std::vector<StoredTensor> stored;
  stored.reserve(tensors.size());
  for (const HostTensor& tensor : tensors)
    stored.push_back({tensor.name, tensor.type, tensor.shape});
  file.append(layOutSafetensors(stored));
  for (const HostTensor& tensor : tensors) file.append(asText(tensor.bytes));
}

}  // namespace partita
