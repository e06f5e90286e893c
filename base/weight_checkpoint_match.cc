#include "base/weight_checkpoint_match.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_depth.h"
#include "base/text.h"
#include "base/weight_checkpoint_shares.h"

namespace partita {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOtherModel = ": is a checkpoint of another model: ";

// "a", or "a and 3 more".
std::string firstOf(const std::vector<std::string>& names) {
  return printable(names[0]) + (names.size() > 1 ? concat(" and ", names.size() - 1, " more") : "");
}

void checkParameters(const CheckpointReader& checkpoint, const Manifest& manifest,
                     const std::string& where) {
  std::set<std::string> names;
  std::vector<std::string> missing, extra;
  const auto check = [&](const ProgramWeight& weight) {
    if (weight.role == WeightRole::Constant) return;
    const PlacedTensor& tensor = weight.tensor;
    const SavedRole role = savedRoleOf(weight.role);
    const SavedTensor* saved = checkpoint.find(tensor.name, role);
    if (isOfModel(role) && names.insert(tensor.name).second && !saved) {
      missing.push_back(tensor.name);
    }
    if (saved && (saved->shape != tensor.shape ||
                  isFloat(saved->originalType) != isFloat(tensor.fileType))) {
      refuse(where, kOtherModel, "its ", printable(tensor.name), " is ",
             nameOf(saved->originalType), toString(saved->shape), ", but the compiled model's is ",
             nameOf(tensor.fileType), toString(tensor.shape));
    }
  };
  std::ranges::for_each(manifest.weights, check);
  if (manifest.training) std::ranges::for_each(manifest.training->untrained, check);
  if (!missing.empty()) refuse(where, kOtherModel, "it lacks ", firstOf(missing));
  for (const SavedTensor& saved : checkpoint.index().tensors) {
    const bool wasUsed = isOfModel(saved.role) && saved.role != SavedRole::Unused;
    if (wasUsed && !names.contains(saved.name)) extra.push_back(saved.name);
  }
  if (!extra.empty()) {
    refuse(where, kOtherModel, "it has ", firstOf(extra), ", which the compiled model lacks");
  }
}

// Two Hugging Face models may differ in nothing that a weight's shape shows.
void compareConfigs(const CheckpointReader& checkpoint, const std::filesystem::path& compiledFolder,
                    const std::string& where, std::vector<std::string>& notes) {
  const std::set<std::string> structural = {
      "model_type", "num_attention_heads", "n_head",    "num_key_value_heads",
      "head_dim",   "activation_function", "hidden_act"};
  const std::set<std::string> incidental = {"_name_or_path", "transformers_version", "dtype",
                                            "torch_dtype", "use_cache"};
  const std::vector<SavedFile>& files = checkpoint.index().modelFiles;
  const auto file = std::ranges::find(files, "config.json", &SavedFile::name);
  const std::filesystem::path ownPath = compiledFolder / kModelFolder / "config.json";
  if (file == files.end() || !exists(ownPath)) return;
  const std::string savedText = checkpoint.readModelFile(*file), ownText = readFile(ownPath);
  checkJsonDepth(savedText, "the checkpoint's config.json");
  checkJsonDepth(ownText, printable(ownPath.string()));
  const Json saved = Json::parse(savedText, nullptr, false);
  const Json own = Json::parse(ownText, nullptr, false);
  if (!saved.is_object() || !own.is_object()) return;
  std::string changed;
  for (const auto& [key, value] : own.items()) {
    const auto other = saved.find(key);
    if (other == saved.end() || *other == value || incidental.contains(key)) continue;
    if (structural.contains(key) && !value.is_null() && !other->is_null()) {
      refuse(where, kOtherModel, "its ", key, " is ", printable(other->dump()),
             ", but the compiled model's is ", printable(value.dump()));
    }
    changed += (changed.empty() ? "" : ", ") + printable(key);
  }
  if (changed.empty()) return;
  notes.push_back(concat(where, ": its config.json differs in ", changed,
                         "; the compiled model's values apply"));
}

void matchOptimizer(const CheckpointReader& checkpoint, const Manifest& manifest,
                    const std::string& where, CheckpointMatch& match) {
  std::vector<std::string> lackMoments, thawed, frozen;
  std::set<std::string> trained;
  bool needsMoments = false, hasMoments = false;
  for (const ProgramWeight& weight : manifest.weights) {
    const std::string& name = weight.tensor.name;
    if (weight.role == WeightRole::Parameter) {
      trained.insert(name);
      if (checkpoint.find(name, SavedRole::Parameter)->role != SavedRole::Parameter) {
        thawed.push_back(name);
      }
    } else if (weight.role == WeightRole::FirstMoment || weight.role == WeightRole::SecondMoment) {
      needsMoments = true;
      if (!checkpoint.find(name, savedRoleOf(weight.role))) lackMoments.push_back(name);
    }
  }
  for (const SavedTensor& saved : checkpoint.index().tensors) {
    hasMoments |= saved.role == SavedRole::FirstMoment;
    if (saved.role == SavedRole::Parameter && !trained.contains(saved.name)) {
      frozen.push_back(saved.name);
    }
  }
  const auto note = [&](const auto&... parts) {
    match.notes.push_back(concat(where, ": ", parts...));
  };
  if (!frozen.empty()) note("trained ", firstOf(frozen), ", which this step leaves as saved");
  if (!thawed.empty()) note("did not train ", firstOf(thawed), ", which this step does");
  if (hasMoments && !needsMoments) note("has AdamW's moments, which this step's optimizer drops");
  // Bias correction counts updates once for all parameters, so moments cannot start one by one.
  match.hasOptimizerState = lackMoments.empty();
  if (!match.hasOptimizerState) {
    note(hasMoments ? "lacks some of AdamW's moments" : "was not trained with AdamW",
         ", so the optimizer starts afresh from the saved parameters");
  }
}

}  // namespace

CheckpointMatch matchCheckpoint(const CheckpointReader& checkpoint, const Manifest& manifest,
                                const std::filesystem::path& compiledFolder, bool resumes,
                                const std::string& where) {
  CheckpointMatch match;
  checkParameters(checkpoint, manifest, where);
  compareConfigs(checkpoint, compiledFolder, where, match.notes);
  if (resumes) matchOptimizer(checkpoint, manifest, where, match);
  return match;
}

}  // namespace partita
