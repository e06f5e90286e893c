#include "compiler/import/adapters/fresh_config.h"

#include <cmath>
#include <set>

#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/annotations.h"

namespace partita::adapters {
namespace {

using Json = PeftConfig::Json;
using Kind = Layer::Kind;
using Names = std::vector<std::string>;

constexpr double kDefaultAlpha = 8;

Names splitAtCommas(const char* flag, const Names& lists) {
  Names names;
  for (const std::string& list : lists) {
    for (const llvm::StringRef name : llvm::split(list, ',')) {
      if (name.trim().empty()) refuse(flag, " ", printable(list), ": a name is empty");
      names.push_back(name.trim().str());
    }
  }
  return names;
}

std::string leafOf(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// Such as 16 and not 16.0, which some readers of PEFT's files insist on.
Json asNumber(double value) {
  return value == std::floor(value) && value < 0x1p53 ? Json(std::llround(value)) : Json(value);
}

bool isLanguageHead(const Layer& layer) {
  const std::string module = layer.module();
  return layer.holder->isTied || endsWithParts(module, "lm_head") ||
         endsWithParts(module, "embed_out") || module == "lm_head.decoder" ||
         module == "cls.predictions.decoder";
}

// transformers' routers are not linear modules, so PEFT targets their weights.
bool isRouter(const Layer& layer, const ModelNames& names) {
  const std::string leaf = leafOf(layer.module());
  return names.isHuggingFace() && (leaf == "gate" || leaf == "router");
}

// PEFT's name for what the model does, and the head that it then trains whole.
std::pair<Json, Names> taskOf(mlir::ModuleOp graph, const std::vector<Holder>& holders) {
  const size_t rank = (*ir::bodyOf(graph).getOps<ir::OutputOp>().begin()).getShape().size();
  for (const Holder& holder : holders) {
    const std::string top = holder.name.substr(0, holder.name.find('.'));
    if (holder.name == "lm_head.weight") return {"CAUSAL_LM", {}};
    if (top == "qa_outputs") return {"QUESTION_ANS", {top}};
    if (top == "classifier" || top == "score") return {rank == 2 ? "SEQ_CLS" : "TOKEN_CLS", {top}};
  }
  return {nullptr, {}};
}

class Chooser {
 public:
  Chooser(Names targets, const ModelNames& names) : targets_(std::move(targets)), names_(names) {}

  Names modules, parameters;
  Names pairs;  // Those of the parameters that stand for two linear layers each.

  void consider(const Layer& layer) {
    const std::string module = layer.module(), &name = layer.holder->name;
    known_.insert(leafOf(layer.kind == Kind::Experts ? name : module));
    if (layer.kind == Kind::Experts) return considerExperts(layer);
    const bool isUsual = layer.kind == Kind::Linear && !isLanguageHead(layer);
    if (targets_.empty() ? !isUsual : !isNamed(module)) return;
    isRouter(layer, names_) ? parameters.push_back(name) : modules.push_back(module);
  }

  void finish() const {
    for (const std::string& target : targets_) {
      if (matched_.contains(target)) continue;
      refuse("--lora-targets ", printable(target), ": matches no layer of ", names_.model,
             " that an adapter can change; the names of those end in ",
             printable(llvm::join(known_, ", ")));
    }
    if (!modules.empty() || !parameters.empty()) return;
    refuse("--lora-rank: ", names_.model, " has no linear layer that is known by name: a matrix ",
           "MODULE.weight that only products read");
  }

 private:
  bool isNamed(const std::string& name) {
    bool isAny = false;
    for (const std::string& target : targets_) {
      if (!endsWithParts(name, target)) continue;
      matched_.insert(target);
      isAny = true;
    }
    return isAny;
  }

  void considerExperts(const Layer& layer) {
    const std::string& name = layer.holder->name;
    const std::vector<Names> projections = projectionsOf(layer, names_);
    const auto named = llvm::count_if(projections, [&](const Names& spellings) {
      return llvm::count_if(spellings, [&](const auto& each) {
               return isNamed(layer.module() + "." + each);
             }) > 0;
    });
    const bool isNamedWhole = isNamed(name), areAllNamed = named == std::ssize(projections);
    if (named > 0 && !areAllNamed && !isNamedWhole) {
      refuse("--lora-targets: ", printable(name), " holds the experts' gate and up projections, ",
             "which get one adapter; name both of them, or neither");
    }
    if (!targets_.empty() && !isNamedWhole && named == 0) return;
    parameters.push_back(name);
    if (projections.size() == 2 && !isNamedWhole) pairs.push_back(name);
  }

  Names targets_;
  const ModelNames& names_;
  std::set<std::string> known_, matched_;
};

// Short names also match whatever else transformers' model has under them. That is harmless unless
// it has experts, or a part that the graph leaves out.
Names shortest(const Names& modules, const Names& targets, const std::vector<Layer>& layers,
               const ModelNames& names) {
  const auto hasExperts = [](const Layer& layer) { return layer.kind == Kind::Experts; };
  if (!names.isHuggingFace() || names.modelType == "gemma3" || llvm::any_of(layers, hasExperts)) {
    return modules;
  }
  if (!targets.empty()) return targets;
  std::set<std::string> leaves;
  for (const std::string& module : modules) leaves.insert(leafOf(module));
  return {leaves.begin(), leaves.end()};
}

}  // namespace

std::vector<Names> projectionsOf(const Layer& layer, const ModelNames& names) {
  if (!names.isHuggingFace()) return {};
  if (leafOf(layer.holder->name) == "down_proj") return {Names{"down_proj", "w2"}};
  return {Names{"gate_proj", "w1"}, Names{"up_proj", "w3"}};
}

PeftConfig freshConfig(const v1::ImportOptions& options, mlir::ModuleOp graph,
                       const std::vector<Holder>& holders, const ModelNames& names) {
  const char* saveFlag = "--lora-modules-to-save";
  const double alpha = options.loraAlpha.value_or(kDefaultAlpha);
  auto [task, saved] = names.isHuggingFace() ? taskOf(graph, holders) : std::pair<Json, Names>();
  const auto isWithin = [](const std::string& tensor, const std::string& module) {
    return ("." + tensor).find("." + module + ".") != std::string::npos;
  };
  for (const std::string& module : splitAtCommas(saveFlag, options.loraModulesToSave)) {
    if (llvm::none_of(holders, [&](const Holder& each) { return isWithin(each.name, module); })) {
      refuse(saveFlag, " ", printable(module), ": ", names.model, " has no such module");
    }
    if (!llvm::is_contained(saved, module)) saved.push_back(module);
  }

  const Names targets = splitAtCommas("--lora-targets", options.loraTargets);
  const std::vector<Layer> layers = findLayers(holders, names);
  Chooser chooser(targets, names);
  for (const Layer& layer : layers) {
    const auto holdsLayer = [&](const auto& module) {
      return isWithin(layer.holder->name, module);
    };
    if (llvm::none_of(saved, holdsLayer)) chooser.consider(layer);
  }
  chooser.finish();

  Json fields = {{"peft_type", "LORA"},
                 {"task_type", task},
                 {"base_model_name_or_path", nullptr},
                 {"r", *options.loraRank},
                 {"lora_alpha", asNumber(alpha)},
                 {"lora_dropout", 0.0},
                 {"target_modules", shortest(chooser.modules, targets, layers, names)},
                 {"modules_to_save", saved.empty() ? Json() : Json(saved)},
                 {"bias", "none"},
                 {"fan_in_fan_out", names.modelType == "gpt2"},
                 {"inference_mode", true}};
  if (!chooser.parameters.empty()) fields["target_parameters"] = chooser.parameters;
  // Two layers' ranks add up, at the same scale.
  for (const std::string& name : chooser.pairs) {
    fields["rank_pattern"][name] = 2 * *options.loraRank;
    fields["alpha_pattern"][name] = asNumber(2 * alpha);
  }
  return {std::move(fields), "--lora-rank"};
}

}  // namespace partita::adapters
