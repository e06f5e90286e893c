#include "compiler/import/adapters/attach_adapter.h"

#include <cmath>

#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/adapters/adapter_file.h"
#include "compiler/import/adapters/fresh_config.h"
#include "compiler/import/adapters/low_rank.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/precision_notes.h"
#include "ir/dialect/stacked_parameters.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"

namespace partita::adapters {
namespace {

namespace fs = std::filesystem;
using Kind = Layer::Kind;

// One pair of A and B.
struct Site {
  std::string stem;             // What their current names start with.
  std::string target;           // What the config's patterns match.
  std::optional<int64_t> part;  // If each expert has its own pair, for this run of its rows.
  int64_t parts = 1;
};

PeftConfig readConfig(const fs::path& folder) {
  if (std::error_code absent; !is_directory(folder, absent)) {
    refuse("--adapter ", printable(folder.string()), ": is not a folder; give the one that holds ",
           kAdapterConfigFile);
  }
  const fs::path file = folder / kAdapterConfigFile;
  return PeftConfig::parse(readFile(file), printable(file.string()));
}

class Attacher {
 public:
  Attacher(mlir::ModuleOp graph, const ImportRequest& options, const ModelNames& names)
      : graph_(graph),
        options_(options),
        names_(names),
        builder_(graph),
        holders_(findHolders(graph, names)),
        config_(options.adapter ? readConfig(*options.adapter)
                                : freshConfig(options, graph, holders_, names)) {
    if (options.adapter) file_.emplace(*options.adapter, names);
  }

  AdapterRecord run(const std::string& base) {
    settleConfig();
    for (Holder& holder : holders_) takeWhole(holder);
    const std::vector<Layer> layers = findLayers(holders_, names_);
    for (const Layer& layer : layers) {
      for (const Site& site : sitesOf(layer, layers)) add(layer, site);
    }
    refuseUnusedTensors();
    if (updates_.empty()) refuse(config_.where(), ": targets no layer of ", names_.model);
    describeMerging();
    freezeBase();
    PeftConfig::Json fields = config_.fields();
    fields["base_model_name_or_path"] = base.empty() ? PeftConfig::Json() : PeftConfig::Json(base);
    record_.config = fields.dump(2, ' ', false, PeftConfig::Json::error_handler_t::replace) + "\n";
    return std::move(record_);
  }

 private:
  void settleConfig() {
    // No base has the values of a fresh head.
    for (Holder& holder : holders_) {
      if (holder.parameter.getFresh() && !config_.saves(holder.name)) {
        config_.addModuleToSave(moduleOf(holder.name));
      }
    }
    if (!options_.loraDropout) return;
    if (*options_.loraDropout > 0 && config_.targetsAnyParameter()) {
      refuse("--lora-dropout: PEFT has no dropout for an adapter with experts or routers; leave ",
             "it out, or name other layers with --lora-targets");
    }
    config_.setDropout(*options_.loraDropout);
  }

  double dropoutRate() const {
    if (!options_.training) return 0;
    if (options_.loraDropout || config_.dropout() == 0) return config_.dropout();
    return options_.training->dropout.value_or(config_.dropout());
  }

  void own(ir::ParameterOp parameter, std::string key) {
    owned_.insert(parameter);
    parameter->setAttr(ir::kStaysWideAttr, mlir::UnitAttr::get(parameter.getContext()));
    record_.tensors.push_back({parameter.getLabel().str(), std::move(key)});
  }

  // PEFT trains a copy of a module that it saves, which ends any tie.
  void untie(Holder& holder) {
    untied_.insert(holder.parameter);
    auto copy =
        llvm::cast<ir::ParameterOp>(mlir::OpBuilder(holder.parameter).clone(*holder.parameter));
    copy.setLabel(moduleOf(holder.storedName) + ".modules_to_save.weight");
    for (mlir::OpOperand* use : holder.uses) use->set(copy);
    if (options_.training) ir::setModuleNames(copy, {holder.storedName});
    holder.parameter = copy;
  }

  // The adapter has all of a parameter that it trains, that training changes in any case, or whose
  // values its file replaces.
  void takeWhole(Holder& holder) {
    std::string name = holder.name;
    if (file_ && !file_->find(name))
      name = moduleOf(name) + ".base_layer" + name.substr(moduleOf(name).size());
    const bool isInFile = file_ && file_->find(name), isSaved = config_.saves(holder.name);
    if (!isInFile && !isSaved && holder.parameter.getRole() != WeightRole::Statistic) return;
    if (!names_.isAsInModule(holder.parameter) || ir::isStacked(holder.parameter) ||
        (isSaved && holder.isAmbiguous)) {
      refuse(config_.where(), ": the adapter cannot hold all of ", printable(holder.name),
             ", which ", names_.model, " stores in another form than PEFT would; leave it out of ",
             "modules_to_save");
    }
    if (isSaved && holder.isTied) untie(holder);
    ir::ParameterOp parameter = holder.parameter;
    if (isSaved) trained_.insert(parameter);
    parameter->removeAttr(ir::kUnsettledAttr);
    if (!isInFile && (!file_ || !isSaved || parameter.getFresh())) {
      return own(parameter, kKeyPrefix + holder.name);
    }
    const StoredTensor& tensor =
        file_->use(isInFile ? name : holder.name, parameter.getShape().vec(), "the model");
    requireKind(tensor, isFloat(parameter.getFileType()));
    parameter.setFresh(false);
    parameter.setFileType(tensor.type);
    ir::setFilePlaces(parameter, {file_->placeOf(tensor)});
    own(parameter, tensor.name);
  }

  void requireKind(const StoredTensor& tensor, bool needsFloats) const {
    if (isFloat(tensor.type) == needsFloats) return;
    refuse(file_->where(), ": ", printable(tensor.name), " is ", nameOf(tensor.type),
           ", but must hold ", needsFloats ? "floats" : "integers");
  }

  static const char* endingOf(const Layer& layer, bool isA) {
    if (layer.kind == Kind::Embedding) return isA ? ".lora_embedding_A" : ".lora_embedding_B";
    return isA ? ".lora_A.weight" : ".lora_B.weight";
  }

  // As the adapter's own file spells it, which is how its config does. Nothing if that lacks it.
  std::optional<std::string> spelled(const Layer& layer, const std::string& module) const {
    const std::string_view ending = endingOf(layer, true);
    const StoredTensor* tensor = file_ ? file_->find(concat(module, ending)) : nullptr;
    if (tensor == nullptr) return std::nullopt;
    const std::string name = withoutKeyPrefix(tensor->name);
    return name.substr(0, name.size() - ending.size());
  }

  std::vector<Site> sitesOf(const Layer& layer, const std::vector<Layer>& layers) const {
    const std::string module = layer.module(), &name = layer.holder->name;
    if (config_.saves(name)) return {};
    if (config_.targetsParameter(name)) {
      // PEFT wraps a module once for each of its parameters, the first innermost.
      std::string stem = module;
      for (const Layer& later : llvm::drop_begin(layers, &layer - layers.data() + 1)) {
        if (later.module() == module && config_.targetsParameter(later.holder->name)) {
          stem += ".base_layer";
        }
      }
      return {{stem, name}};
    }
    if (layer.kind == Kind::Experts) return sitesOfEachExpert(layer);
    const std::optional<std::string> own = spelled(layer, module);
    // An encoder's folder gives it a pooler that some of transformers' classes lack.
    const bool mayBeAbsent = !config_.listsTargets() || endsWithParts(module, "pooler.dense");
    if (file_ && !own && mayBeAbsent) return {};
    if (!config_.targetsModule(own.value_or(module))) return {};
    return {{module, own.value_or(module)}};
  }

  // Before transformers 5, each expert's projections were linear layers.
  std::vector<Site> sitesOfEachExpert(const Layer& layer) const {
    std::vector<Site> sites;
    if (layer.isTransposed) return sites;
    const auto projections = projectionsOf(layer, names_);
    for (auto [part, spellings] : llvm::enumerate(projections)) {
      for (const std::string& projection : spellings) {
        const auto moduleAt = [&](const auto& expert) {
          return concat(layer.module(), ".", expert, ".", projection);
        };
        const std::optional<std::string> first = spelled(layer, moduleAt(0));
        if (!first || !config_.targetsModule(*first)) continue;
        for (int64_t expert = 1; expert < layer.experts; ++expert) {
          const std::string other = spelled(layer, moduleAt(expert)).value_or(*first);
          if (config_.scaleOf(other) == config_.scaleOf(*first)) continue;
          refuse(config_.where(), ": rank_pattern or alpha_pattern sets ", printable(other),
                 " apart from its layer's other experts, which is not supported");
        }
        sites.push_back({moduleAt(concat("{0..", layer.experts - 1, "}")), *first,
                         static_cast<int64_t>(part), std::ssize(projections)});
      }
    }
    return sites;
  }

  // `spec` says how a fresh one is drawn.
  ir::ParameterOp parameterOf(const Layer& layer, const Site& site, ir::ParameterSpec spec) {
    std::string key = kKeyPrefix + spec.name;
    std::vector<FilePlace> places;
    spec.isFresh = !file_;
    if (file_) {
      const std::optional<StackedName> stack =
          site.part ? std::optional(StackedName::of(spec.name, spec.shape)) : std::nullopt;
      for (const std::string& member : stack ? stack->members() : std::vector{spec.name}) {
        const StoredTensor& tensor =
            file_->use(member, stack ? stack->memberShape() : spec.shape,
                       concat("the model, at rank ", config_.rankOf(site.target), ","));
        requireKind(tensor, true);
        if (places.empty()) std::tie(key, spec.fileType) = std::pair(tensor.name, tensor.type);
        if (tensor.type != spec.fileType) {
          refuse(file_->where(), ": ", printable(tensor.name), " is ", nameOf(tensor.type),
                 "; save all of a layer's experts in one type");
        }
        places.push_back(file_->placeOf(tensor));
      }
      if (stack) key.replace(key.rfind(".0."), 3, concat(".{0..", layer.experts - 1, "}."));
    }
    auto parameter = builder_.parameter(spec).getDefiningOp<ir::ParameterOp>();
    if (site.part) ir::markStacked(parameter);
    ir::setFilePlaces(parameter, places);
    ir::ParameterOp weight = layer.holder->parameter;
    if (const auto mark = weight->getAttr(ir::kKeepsF32Attr))
      parameter->setAttr(ir::kKeepsF32Attr, mark);
    own(parameter, key);
    trained_.insert(parameter);
    return parameter;
  }

  void add(const Layer& layer, const Site& site) {
    const int64_t rank = config_.rankOf(site.target), experts = layer.experts;
    ir::ParameterSpec a{.name = site.stem + endingOf(layer, true),
                        .shape = {experts * rank, layer.in},
                        .initializer = Initializer::Uniform,
                        // nn.Linear's bound is 1 / sqrt(in).
                        .deviation = 1 / std::sqrt(3 * layer.in)};
    ir::ParameterSpec b{.name = site.stem + endingOf(layer, false),
                        .shape = {layer.out, rank * experts},
                        .initializer = Initializer::Zeros};
    if (site.part) {
      a.shape = {experts, rank, layer.in};
      b.shape = {experts, layer.out / site.parts, rank};
    } else if (layer.kind == Kind::Embedding) {
      a.initializer = Initializer::Zeros;
      b.initializer = Initializer::Normal;
      b.deviation = 1;
    }
    const LowRankUpdate update{
        a.name, b.name, config_.scaleOf(site.target), experts, layer.isTransposed, site.part};
    builder_.goAfter(layer.holder->parameter);
    const std::string name = layer.kind != Kind::Experts ? layer.module()
                             : site.part ? layer.module() + site.stem.substr(site.stem.rfind('.'))
                                         : layer.holder->name;
    addLowRank(builder_, layer,
               {name, parameterOf(layer, site, a), parameterOf(layer, site, b), rank, dropoutRate(),
                update});
    updates_[layer.holder].push_back(update);
    if (layer.holder->isTied) untied_.insert(layer.holder->parameter);
  }

  void refuseUnusedTensors() const {
    if (!file_ || options_.ignoreUnusedWeights) return;
    const std::vector<std::string> keys = file_->unusedKeys();
    if (keys.empty()) return;
    refuse(file_->where(), ": holds ", printable(keys.front()),
           keys.size() > 1 ? concat(" and ", keys.size() - 1, " more") : "", ", which ",
           names_.model, " has no place for, or ", kAdapterConfigFile, " does not target\n  check ",
           "that the adapter was made for this model. A classifier's needs --num-labels. ",
           "--ignore-unused-weights leaves them out");
  }

  void describeMerging() {
    for (Holder& holder : holders_) {
      const std::string label = holder.parameter.getLabel().str();
      const bool isApart = holder.isTied && (untied_.contains(holder.parameter) ||
                                             trained_.contains(holder.parameter));
      if (isApart || updates_.contains(&holder) || owned_.contains(holder.parameter)) {
        record_.merged.push_back({isApart ? holder.storedName : label, label, updates_[&holder]});
      }
    }
  }

  void freezeBase() {
    std::vector<std::string> trainable;
    for (ir::ParameterOp parameter :
         llvm::make_early_inc_range(ir::bodyOf(graph_).getOps<ir::ParameterOp>())) {
      if (untied_.contains(parameter) && parameter->use_empty()) {
        parameter.erase();
        continue;
      }
      if (trained_.contains(parameter)) {
        trainable.push_back(parameter.getLabel().str());
      } else if (options_.training && parameter.getRole() != WeightRole::Statistic) {
        ir::detach(parameter);
      }
      if (owned_.contains(parameter)) continue;
      record_.base.push_back({parameter.getLabel().str(), parameter.getShape().vec(),
                              parameter.getFileType(), ir::isStacked(parameter)});
    }
    if (!options_.training) return;
    // What an exporter folded away is frozen like the rest of the base.
    std::map<std::string, std::string> absent = ir::absentParametersOf(graph_);
    for (auto& [name, why] : absent) why.clear();
    ir::setAbsentParameters(graph_, absent);
    for (const std::string& glob : options_.training->trainable) {
      if (llvm::any_of(trainable, [&](const auto& name) { return matchesParameter(glob, name); })) {
        continue;
      }
      refuse("--trainable ", printable(glob), ": matches none of the adapter's parameters, and ",
             "only those are trained; --lora-modules-to-save adds whole modules to a fresh one");
    }
  }

  mlir::ModuleOp graph_;
  const ImportRequest& options_;
  const ModelNames& names_;
  Inserter builder_;
  std::vector<Holder> holders_;
  PeftConfig config_;
  std::optional<AdapterFile> file_;

  AdapterRecord record_;
  std::map<const Holder*, std::vector<LowRankUpdate>> updates_;
  // The adapter's parameters, those of them that it trains, and tied ones whose names now differ.
  llvm::DenseSet<mlir::Operation*> owned_, trained_, untied_;
};

}  // namespace

bool asksForAdapter(const v1::ImportOptions& options) {
  if (options.adapter && options.loraRank) {
    refuse("--adapter reads an adapter and --lora-rank makes a fresh one; give one");
  }
  for (const auto& [flag, isGiven] :
       {std::pair("--lora-alpha", options.loraAlpha.has_value()),
        {"--lora-targets", !options.loraTargets.empty()},
        {"--lora-modules-to-save", !options.loraModulesToSave.empty()},
        {"--lora-dropout", options.loraDropout && !options.adapter}}) {
    if (!isGiven || options.loraRank) continue;
    refuse(flag, " is for a fresh adapter; ",
           options.adapter ? "that of --adapter has its own" : "add --lora-rank R");
  }
  return options.adapter || options.loraRank;
}

AdapterRecord attachAdapter(mlir::ModuleOp graph, const ImportRequest& options,
                            const ModelNames& names, const std::string& base) {
  return Attacher(graph, options, names).run(base);
}

}  // namespace partita::adapters
