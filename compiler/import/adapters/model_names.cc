#include "compiler/import/adapters/model_names.h"

#include <map>

#include "ir/dialect/annotations.h"

namespace partita::adapters {
namespace {

struct Renaming {
  std::string_view modelType, from, to;
};

// Each is between dots, or at an end of the name.
constexpr Renaming kRenamings[] = {
    {"mixtral", ".block_sparse_moe.", ".mlp."},
    {"granitemoe", ".input_linear.weight.", ".experts.gate_up_proj."},
    {"granitemoe", ".output_linear.weight.", ".experts.down_proj."},
    {"granitemoe", ".router.layer.", ".router."},
    {"gemma3", ".language_model.model.", ".model.language_model."},
    {"gemma3", ".language_model.lm_head.", ".lm_head."},
    {"gpt_neox", ".embed_out.", ".lm_head."},
};

// Both importers name an op "MODULE" or "MODULE/KIND".
std::string moduleOfOp(mlir::Operation* op) {
  const std::string name = ir::nameOf(op);
  return name.substr(0, name.find('/'));
}

}  // namespace

std::string moduleOf(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

std::vector<std::string> ModelNames::namesOf(ir::ParameterOp parameter) const {
  std::vector<std::string> names = {parameter.getLabel().str()};
  if (const auto found = ofModule.find(names[0]); found != ofModule.end()) {
    return found->second.names.empty() ? names : found->second.names;
  }
  if (!isHuggingFace() || llvm::none_of(parameter->getUsers(), llvm::IsaPred<ir::GatherOp>)) {
    return names;
  }
  for (mlir::Operation* user : parameter->getUsers()) {
    if (llvm::isa<ir::DotOp>(user)) names.push_back(moduleOfOp(user) + ".weight");
  }
  return names;
}

bool ModelNames::isAsInModule(ir::ParameterOp parameter) const {
  const auto found = ofModule.find(parameter.getLabel().str());
  return found == ofModule.end() || (!found->second.isTransposed && !found->second.shape);
}

std::string ModelNames::currentName(std::string name) const {
  // A stack of experts' matrices is one parameter there.
  if (const size_t braces = name.find(".experts.{"); isHuggingFace() && braces != name.npos) {
    const bool isPair = name.find(',', braces) != name.npos;
    name = name.substr(0, braces) + (isPair ? ".experts.gate_up_proj" : ".experts.down_proj");
  }
  name = "." + name + ".";
  for (const auto& [type, from, to] : kRenamings) {
    const size_t at = type == modelType ? name.find(from) : name.npos;
    if (at != name.npos) name.replace(at, from.size(), to);
  }
  return name.substr(1, name.size() - 2);
}

std::vector<Holder> findHolders(mlir::ModuleOp graph, const ModelNames& names) {
  std::vector<Holder> holders;
  for (ir::ParameterOp parameter : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    const std::vector<std::string> all = names.namesOf(parameter);
    std::vector<mlir::OpOperand*> uses;
    for (mlir::OpOperand& use : parameter->getUses()) uses.push_back(&use);
    llvm::sort(uses, [](mlir::OpOperand* a, mlir::OpOperand* b) {
      return a->getOwner()->isBeforeInBlock(b->getOwner());
    });
    std::map<std::string, std::vector<mlir::OpOperand*>> byName;
    bool isAmbiguous = false;
    for (mlir::OpOperand* use : all.size() > 1 ? uses : std::vector<mlir::OpOperand*>()) {
      const auto name = llvm::find(all, moduleOfOp(use->getOwner()) + ".weight");
      isAmbiguous |= name == all.end();
      if (name != all.end()) byName[*name].push_back(use);
    }
    if (isAmbiguous || byName.empty()) byName = {{all.front(), uses}};
    for (const auto& [name, own] : byName) {
      holders.push_back(
          {parameter, name, names.currentName(name), own, byName.size() > 1, isAmbiguous});
    }
  }
  return holders;
}

}  // namespace partita::adapters
