#include "base/checkpoints/adapter_record.h"

#include <map>

#include "base/checkpoints/reader.h"
#include "base/support/enum_values.h"
#include "base/support/json_fields.h"

namespace partita {
namespace {

struct Schema {
  template <class Enum>
  static const auto& namesOf(Enum /*value*/) {
    return kNamesOf<Enum>;
  }

  template <class T, class Field>
  static void forEachField(T& value, const Field& field) {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Plain, AdapterTensor>) {
      field("name", value.name);
      field("key", value.key);
    } else if constexpr (std::is_same_v<Plain, LowRankUpdate>) {
      field("a", value.a);
      field("b", value.b);
      field("scale", value.scale);
      field("experts", value.experts);
      field("transposed", value.isTransposed);
      field("part", value.part);
    } else if constexpr (std::is_same_v<Plain, MergedTensor>) {
      field("name", value.name);
      field("start", value.start);
      field("updates", value.updates);
    } else if constexpr (std::is_same_v<Plain, BaseWeight>) {
      field("name", value.name);
      field("shape", value.shape);
      field("type", value.type);
      field("stacked", value.isStacked);
      field("hashes", value.hashes);
      field("narrow", value.narrow);
      field("scale_hashes", value.scaleHashes);
    } else {
      field("config", value.config);
      field("tensors", value.tensors);
      field("merged", value.merged);
      field("base", value.base);
      field("base_seed", value.baseSeed);
      field("base_folders", value.baseFolders);
    }
  }
};

using Fields = JsonFields<Schema>;

std::set<std::string> matchBases(const AdapterRecord& saved, const AdapterRecord& own,
                                 const std::string& where) {
  const std::string otherBase = where + ": is an adapter of another base model: ";
  if (saved.baseSeed != own.baseSeed) refuse(otherBase, "their --random-weights differ");
  std::map<std::string_view, const BaseWeight*> weights;
  for (const BaseWeight& weight : own.base) weights[weight.name] = &weight;
  std::set<std::string> matched;
  for (const BaseWeight& weight : saved.base) {
    const auto found = weights.find(weight.name);
    if (found == weights.end()) continue;
    const BaseWeight& other = *found->second;
    if (other.shape != weight.shape || other.type != weight.type || other.hashes != weight.hashes ||
        other.scaleHashes != weight.scaleHashes) {
      refuse(otherBase, "its ", printable(weight.name), " has other values; to use it all the ",
             "same, export it and compile with --adapter");
    }
    matched.insert(weight.name);
  }
  return matched;
}

void matchScales(const AdapterRecord& saved, const AdapterRecord& own, const std::string& where) {
  std::map<std::string_view, double> scales;
  for (const MergedTensor& tensor : own.merged) {
    for (const LowRankUpdate& update : tensor.updates) scales[update.a] = update.scale;
  }
  for (const MergedTensor& tensor : saved.merged) {
    for (const LowRankUpdate& update : tensor.updates) {
      const auto found = scales.find(update.a);
      if (found == scales.end() || found->second == update.scale) continue;
      refuse(where, ": scales its update of ", printable(tensor.name), " by ", update.scale,
             ", and the compiled model by ", found->second,
             "; compile with the --lora-rank and --lora-alpha that it was trained with");
    }
  }
}

}  // namespace

std::set<std::string> AdapterRecord::baseNames() const {
  std::set<std::string> names;
  for (const BaseWeight& weight : base) names.insert(weight.name);
  return names;
}

std::string toJson(const AdapterRecord& record) { return Fields::encode(record).dump() + "\n"; }

AdapterRecord parseAdapterRecord(std::string_view json) {
  AdapterRecord record;
  Fields::read(json, kAdapterRecordFile,
               [&](const auto& all) { Fields::decode(all, record, kAdapterRecordFile); });
  return record;
}

std::optional<AdapterRecord> adapterOf(const std::filesystem::path& compiledFolder) {
  const std::filesystem::path file = compiledFolder / kModelFolder / kAdapterRecordFile;
  if (!exists(file)) return std::nullopt;
  return parseAdapterRecord(readFile(file));
}

std::optional<AdapterRecord> adapterOf(const CheckpointReader& checkpoint) {
  const std::vector<SavedFile>& files = checkpoint.index().modelFiles;
  const auto file = std::ranges::find(files, kAdapterRecordFile, &SavedFile::name);
  if (file == files.end()) return std::nullopt;
  return parseAdapterRecord(checkpoint.readModelFile(*file));
}

std::set<std::string> matchAdapters(const std::optional<AdapterRecord>& saved,
                                    const std::optional<AdapterRecord>& own,
                                    const std::string& where) {
  if (!saved && !own) return {};
  if (!own) {
    refuse(where, ": holds an adapter, and the compiled model has none; compile it with the run's ",
           "--adapter or --lora-rank, or use the model of `partita checkpoint export --merge`");
  }
  if (!saved) {
    refuse(where, ": holds a whole model, and the compiled one has an adapter; to make it the ",
           "base, export it and compile that");
  }
  matchScales(*saved, *own, where);
  return matchBases(*saved, *own, where);
}

}  // namespace partita
