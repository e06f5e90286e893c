#include "base/checkpoints/module_names.h"

#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/files.h"
#include "base/support/json_fields.h"

namespace partita {

using Json = nlohmann::json;

std::string toJson(const ModuleNames& names) {
  Json all = Json::object();
  for (const auto& [name, tensor] : names) {
    Json& entry = all[name] = {{"names", tensor.names}, {"transposed", tensor.isTransposed}};
    if (tensor.shape) entry["shape"] = *tensor.shape;
  }
  return all.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

ModuleNames parseModuleNames(std::string_view json) {
  using Fields = JsonFields<void, Json>;
  ModuleNames names;
  Fields::read(json, kModuleNamesFile, [&](const Json& all) {
    for (const auto& [name, entry] : all.get_ref<const Json::object_t&>()) {
      ModuleTensor& tensor = names[name];
      entry.at("names").get_to(tensor.names);
      entry.at("transposed").get_to(tensor.isTransposed);
      Fields::decode(entry.value("shape", Json()), tensor.shape, kModuleNamesFile);
    }
  });
  return names;
}

ModuleNames moduleNamesOf(const std::filesystem::path& compiledFolder) {
  const std::filesystem::path file = compiledFolder / kModelFolder / kModuleNamesFile;
  return exists(file) ? parseModuleNames(readFile(file)) : ModuleNames();
}

}  // namespace partita
