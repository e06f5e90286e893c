#include "base/checkpoints/match.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checkpoints/config.h"
#include "base/checkpoints/shares.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOtherModel = ": is a checkpoint of another model: ";

// "a", or "a and 3 more".
std::string firstOf(const std::vector<std::string>& names) {
  return printable(names[0]) + (names.size() > 1 ? concat(" and ", names.size() - 1, " more") : "");
}

const SavedFile* modelFileOf(const CheckpointReader& checkpoint, const std::string& name) {
  const std::vector<SavedFile>& files = checkpoint.index().modelFiles;
  const auto file = std::ranges::find(files, name, &SavedFile::name);
  return file == files.end() ? nullptr : &*file;
}

const SavedFile* configOf(const CheckpointReader& checkpoint) {
  return modelFileOf(checkpoint, "config.json");
}

// Null if the checkpoint has none.
Json graphOf(const CheckpointReader& checkpoint) {
  return Json::parse(checkpoint.index().state).value(kGraphSummaryKey, Json());
}

// A checkpoint that does not describe its model may be of a step that took an ONNX weight of one
// element for a constant. It then still has the value in the model's file.
bool mayBeLeftOut(const CheckpointReader& checkpoint, const ProgramWeight& weight) {
  return elementCount(weight.tensor.shape) == 1 && !weight.file.empty() && !configOf(checkpoint) &&
         graphOf(checkpoint).is_null();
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
    if (isOfModel(role) && names.insert(tensor.name).second && !saved &&
        !mayBeLeftOut(checkpoint, weight)) {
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
  // Such a checkpoint has each of an ONNX file's initializers as it is stored.
  const char* advice = !configOf(checkpoint) && graphOf(checkpoint).is_null()
                           ? "; if it is of this ONNX file, compile that with --weights-as-stored"
                           : "";
  if (!missing.empty()) refuse(where, kOtherModel, "it lacks ", firstOf(missing), advice);
  for (const SavedTensor& saved : checkpoint.index().tensors) {
    const bool wasUsed = isOfModel(saved.role) && saved.role != SavedRole::Unused;
    // Such as a batch norm's count of batches, which only training reads.
    const bool isCount = saved.shape.empty() && !isFloat(saved.originalType);
    if (wasUsed && !isCount && !names.contains(saved.name)) extra.push_back(saved.name);
  }
  if (!extra.empty()) {
    refuse(where, kOtherModel, "it has ", firstOf(extra), ", which the compiled model lacks",
           advice);
  }
}

ModelDifferences compareModels(const CheckpointReader& checkpoint,
                               const std::filesystem::path& compiledFolder) {
  const std::filesystem::path config = compiledFolder / kModelFolder / "config.json";
  if (const SavedFile* saved = configOf(checkpoint); saved && exists(config)) {
    const SavedFile* savedFields = modelFileOf(checkpoint, kUsedFieldsFile);
    const std::filesystem::path fields = compiledFolder / kModelFolder / kUsedFieldsFile;
    return compareConfigs({checkpoint.readModelFile(*saved),
                           savedFields ? checkpoint.readModelFile(*savedFields) : ""},
                          {readFile(config), exists(fields) ? readFile(fields) : ""});
  }
  const std::filesystem::path graph = compiledFolder / kGraphSummaryFile;
  if (!exists(graph)) return {};
  return compareGraphs(graphOf(checkpoint).dump(), readFile(graph));
}

std::string listOf(const std::vector<std::string>& items) {
  constexpr size_t kMostListed = 8;
  std::string text;
  for (size_t at = 0; at < std::min(items.size(), kMostListed); ++at) {
    text += (at == 0 ? "" : ", ") + items[at];
  }
  return text + (items.size() > kMostListed ? ", ..." : "");
}

void checkDifferences(const ModelDifferences& found, bool resumes, const std::string& where,
                      std::vector<std::string>& notes) {
  if (!found.inMeaning.empty()) refuse(where, kOtherModel, listOf(found.inMeaning));
  if (!found.inResults.empty()) {
    const std::string fault = concat(where, ": was trained with a model that computes something ",
                                     "else: ", listOf(found.inResults));
    if (resumes) {
      refuse(fault, "; compile the model as it was, or start a new run from its parameters with ",
             "--weights");
    }
    notes.push_back(fault + "; the compiled model's values apply");
  }
  if (found.others.empty()) return;
  notes.push_back(concat(where, ": its config.json differs in ", listOf(found.others),
                         "; the compiled model's values apply"));
}

void matchOptimizer(const CheckpointReader& checkpoint, const Manifest& manifest,
                    const std::string& where, CheckpointMatch& match) {
  std::vector<std::string> lackMoments, thawed, frozen;
  std::set<std::string> trained;
  bool needsMoments = false, hasMoments = false;
  for (const ProgramWeight& weight : manifest.weights) {
    const std::string& name = weight.tensor.name;
    const SavedTensor* saved = checkpoint.find(name, SavedRole::Parameter);
    if (weight.role == WeightRole::Parameter) {
      trained.insert(name);
      if (!saved || saved->role != SavedRole::Parameter) thawed.push_back(name);
    } else if (weight.role == WeightRole::FirstMoment || weight.role == WeightRole::SecondMoment) {
      needsMoments = true;
      // A single element that was left out is not worth all the others' moments.
      if (saved && !checkpoint.find(name, savedRoleOf(weight.role))) lackMoments.push_back(name);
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
  checkDifferences(compareModels(checkpoint, compiledFolder), resumes, where, match.notes);
  if (resumes) matchOptimizer(checkpoint, manifest, where, match);
  return match;
}

}  // namespace partita
