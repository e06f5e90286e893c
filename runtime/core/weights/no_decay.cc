#include "runtime/core/weights/no_decay.h"

#include <algorithm>

#include "base/checkpoints/module_names.h"
#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::runtime {
namespace {

std::vector<std::string> namesOf(const ProgramWeight& weight, const ModuleNames& inModule) {
  const PlacedTensor& tensor = weight.tensor;
  std::vector<std::string> names;
  if (weight.isStacked) names = StackedName::of(tensor.name, tensor.shape).members();
  if (inModule.contains(tensor.name)) names = inModule.at(tensor.name).names;
  names.push_back(tensor.name);
  return names;
}

}  // namespace

std::set<std::string> exemptFromDecay(const Manifest& manifest,
                                      const std::filesystem::path& compiledFolder,
                                      const std::vector<std::string>& globs) {
  if (globs.empty()) return {};
  const ModuleNames inModule = moduleNamesOf(compiledFolder);
  std::set<std::string> exempt, used;
  for (const ProgramWeight& weight : manifest.weights) {
    if (weight.role == WeightRole::Constant || weight.role > WeightRole::Parameter) continue;
    const std::vector<std::string> names = namesOf(weight, inModule);
    std::vector<std::string> matching;
    for (const std::string& glob : globs) {
      const auto matches = [&](const std::string& name) { return matchesParameter(glob, name); };
      if (std::ranges::any_of(names, matches)) matching.push_back(glob);
    }
    used.insert(matching.begin(), matching.end());
    if (matching.empty() || weight.role != WeightRole::Parameter) continue;
    if (weight.isStacked) {
      const StackedName stack = StackedName::of(weight.tensor.name, weight.tensor.shape);
      if (!stack.areAll(stack.matchedBy(matching), "--no-decay")) continue;
    }
    exempt.insert(weight.tensor.name);
  }
  for (const std::string& glob : globs) {
    if (used.contains(glob)) continue;
    refuse("--no-decay ", printable(glob),
           ": matches no parameter; `partita plan --ops` lists them");
  }
  return exempt;
}

}  // namespace partita::runtime
