#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "base/checkpoints/weight_checkpoint.h"
#include "base/program/manifest.h"
#include "base/program/stacked_name.h"
#include "base/support/checksum.h"
#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/json_depth.h"
#include "base/support/text.h"
#include "base/tensors/tensor_formats.h"

namespace partita {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kChecksumKey = "\"checksum\"";

// White space is left out, so that changed line ends are no damage.
uint32_t checksumOfText(std::string_view text) {
  std::string dense(text.substr(std::min(text.find('{'), text.size())));
  std::erase_if(dense, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  return checksumOf(dense);
}

std::string quote(const std::string& text) {
  if (!isUtf8(text)) refuse("a checkpoint cannot hold the name ", printable(text), ": not UTF-8");
  return Json(text).dump();
}

std::string toJson(const SavedFile& file) {
  return concat("{\"file\": ", quote(file.name), ", \"bytes\": ", file.bytes,
                ", \"head_bytes\": ", file.headBytes, ", \"head_checksum\": ", file.headChecksum,
                "}");
}

std::string toJson(const SavedSlice& slice) {
  Json box = Json::array();
  for (const Range& range : slice.box) box.push_back(Json::array({range.begin, range.end}));
  return concat("{\"box\": ", box.dump(), ", \"file\": ", quote(slice.file),
                ", \"offset\": ", slice.offset, ", \"checksums_offset\": ", slice.checksumsOffset,
                ", \"checksum\": ", slice.checksum, "}");
}

std::string toJson(const SavedTensor& tensor);

template <class T>
std::string lines(const std::vector<T>& items, const std::string& indent) {
  std::string text;
  for (const T& item : items) text += (text.empty() ? "\n" : ",\n") + indent + toJson(item);
  return "[" + text + "]";
}

std::string toJson(const SavedTensor& tensor) {
  return concat("{\"name\": ", quote(tensor.name), ", \"role\": \"", nameOf(tensor.role),
                "\", \"shape\": ", Json(tensor.shape).dump(), ", \"original_type\": \"",
                nameOf(tensor.originalType), "\", \"type\": \"", nameOf(tensor.type),
                "\", \"factors\": ", Json(tensor.factors).dump(),
                tensor.isStacked ? ", \"stacked\": true" : "",
                ", \"slices\": ", lines(tensor.slices, "      "), "}");
}

class IndexParser {
 public:
  explicit IndexParser(std::string where) : where_(std::move(where)) {}

  CheckpointIndex parse(std::string_view text) {
    checkJsonDepth(text, where_);
    const Json json = Json::parse(text);
    if (!json.is_object() || json.value("format", Json()) != kWeightCheckpointFormat) {
      refuse(where_, ": is not the index of a Partita weight checkpoint");
    }
    const int64_t version = count(json.at("format_version"));
    if (version < 1 || version > kNewestWeightCheckpointVersion) {
      refuse(where_, ": has format version ", version, ", but this Partita reads versions 1 to ",
             kNewestWeightCheckpointVersion, "; use the Partita that wrote it, or a newer one");
    }
    if (count(json.at("checksum")) != checksumOfText(text.substr(0, text.rfind(kChecksumKey)))) {
      refuse(where_, ": is damaged or was edited: it does not match its checksum");
    }
    CheckpointIndex index{count(json.at("generation")), count(json.at("devices"))};
    if (json.contains("stages")) index.stages = count(json.at("stages"));
    if (index.stages == 0 || index.devices == 0 || index.devices % index.stages != 0) {
      malformed("it has ", index.stages, " stages on ", index.devices, " devices");
    }
    if (!json.at("state").is_object()) malformed("its state is not an object");
    index.state = json.at("state").dump();
    for (const Json& entry : list(json.at("shards"))) {
      const SavedFile& shard = index.shards.emplace_back(file(entry));
      shardBytes_[shard.name] = shard.bytes;
    }
    for (const Json& entry : list(json.at("model_files"))) index.modelFiles.push_back(file(entry));
    for (const Json& entry : list(json.at("tensors"))) index.tensors.push_back(tensor(entry));
    return index;
  }

 private:
  template <class... Parts>
  [[noreturn]] void malformed(const Parts&... parts) const {
    refuse(where_, ": is malformed: ", parts...);
  }

  static const Json::array_t& list(const Json& json) {
    return json.get_ref<const Json::array_t&>();
  }

  // Small enough that the sum of two cannot overflow.
  int64_t count(const Json& json) const {
    if (!json.is_number_unsigned() || json.get<uint64_t>() >= uint64_t{1} << 60) {
      malformed(printable(json.dump().substr(0, 40)), " is not a count");
    }
    return json.get<int64_t>();
  }

  Shape counts(const Json& json) const {
    Shape shape;
    for (const Json& size : list(json)) shape.push_back(count(size));
    return shape;
  }

  template <class Enum>
  Enum choice(const Json& json, Enum last) const {
    const auto name = json.get<std::string>();
    for (int at = 0; at <= static_cast<int>(last); ++at) {
      if (name == nameOf(static_cast<Enum>(at))) return static_cast<Enum>(at);
    }
    malformed("it has the unknown role or type ", printable(name));
  }

  SavedFile file(const Json& json) const {
    SavedFile file{json.at("file").get<std::string>(), count(json.at("bytes")),
                   count(json.at("head_bytes")),
                   static_cast<uint32_t>(count(json.at("head_checksum")))};
    const std::filesystem::path path = file.name;
    if (!path.has_filename() || path.has_root_path() || file.name.find('\0') != std::string::npos ||
        std::ranges::any_of(path, [](const auto& part) { return part == ".." || part == "."; })) {
      refuse(where_, ": names ", printable(file.name), ", which is no file inside its folder");
    }
    if (file.headBytes > file.bytes) malformed(printable(file.name), " ends within its head");
    return file;
  }

  SavedSlice slice(const Json& json, const SavedTensor& tensor) const {
    SavedSlice slice{{},
                     json.at("file").get<std::string>(),
                     count(json.at("offset")),
                     count(json.at("checksums_offset")),
                     static_cast<uint32_t>(count(json.at("checksum")))};
    const auto require = [&](bool holds, const std::string& fault) {
      if (!holds) malformed("a slice of ", printable(tensor.key()), " ", fault);
    };
    require(list(json.at("box")).size() == tensor.factors.size(), "does not match its factors");
    for (const Json& entry : list(json.at("box"))) {
      const Shape ends = counts(entry);
      require(ends.size() == 2 && ends[0] < ends[1] && ends[1] <= tensor.factors[slice.box.size()],
              "is empty or lies outside the tensor");
      slice.box.push_back({ends[0], ends[1]});
    }
    const auto shard = shardBytes_.find(slice.file);
    require(shard != shardBytes_.end(), "is in " + printable(slice.file) + ", which is no shard");
    const int64_t bytes = tensor.bytesOf(slice.box);
    require(slice.offset + bytes <= shard->second &&
                slice.checksumsOffset + 4 * ceilDiv(bytes, kChecksumBlockBytes) <= shard->second,
            "lies outside its file");
    return slice;
  }

  SavedTensor tensor(const Json& json) const {
    SavedTensor tensor{json.at("name").get<std::string>(),
                       choice(json.at("role"), SavedRole::Counter),
                       counts(json.at("shape")),
                       choice(json.at("original_type"), kValuesOf<DType>.back()),
                       choice(json.at("type"), kValuesOf<DType>.back()),
                       counts(json.at("factors"))};
    const std::string what = concat(where_, ": ", printable(tensor.key()));
    if (checkedByteCount(tensor.type, tensor.shape, what) !=
        checkedByteCount(tensor.type, tensor.factors, what)) {
      malformed(printable(tensor.key()), " has factors that do not match its shape");
    }
    tensor.isStacked = json.value("stacked", false);
    if (tensor.isStacked && !StackedName::parse(tensor.name, tensor.shape)) {
      malformed(printable(tensor.key()), " is stacked, but its name does not match its shape");
    }
    for (const Json& entry : list(json.at("slices"))) tensor.slices.push_back(slice(entry, tensor));
    return tensor;
  }

  std::string where_;
  std::map<std::string, int64_t> shardBytes_;
};

}  // namespace

std::string toJson(const CheckpointIndex& index) {
  const Json state = Json::parse(index.state, nullptr, /*allow_exceptions=*/false);
  if (!state.is_object()) refuse("a checkpoint's state must be a JSON object");
  const std::string text =
      concat("{\n  \"format\": \"", kWeightCheckpointFormat,
             "\",\n  \"format_version\": ", index.formatVersion(),
             ",\n  \"generation\": ", index.generation, ",\n  \"devices\": ", index.devices,
             ",\n  \"stages\": ", index.stages, ",\n  \"state\": ", state.dump(),
             ",\n  \"shards\": ", lines(index.shards, "    "),
             ",\n  \"model_files\": ", lines(index.modelFiles, "    "),
             ",\n  \"tensors\": ", lines(index.tensors, "    "), ",\n  ");
  return concat(text, kChecksumKey, ": ", checksumOfText(text), "\n}\n");
}

CheckpointIndex parseCheckpointIndex(std::string_view json, const std::string& where) {
  try {
    return IndexParser(where).parse(json);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    refuse(where, ": is cut off or malformed: ",
           printable(reason.substr(reason.find(']') + 2).substr(0, 200)));
  }
}

}  // namespace partita
