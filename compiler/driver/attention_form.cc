#include "compiler/driver/attention_form.h"

#include <fnmatch.h>

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/written_attention.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/draws.h"
#include "strategy/plan/pin.h"

namespace partita {
namespace {

bool isFamily(const ModelSource& source) {
  return formatOf(source.path()) == ModelFormat::HuggingFace;
}

bool hasDroppingAttention(mlir::ModuleOp graph) {
  return llvm::any_of(ir::bodyOf(graph).getOps<ir::AttentionOp>(),
                      [](ir::AttentionOp op) { return op.getDropout().has_value(); });
}

// In any model but a family's, attention may still wait to be recognised.
bool mayDropInAttention(const ModelSource& source) {
  mlir::ModuleOp graph = *source.imported().graph;
  if (!source.request().training) return false;
  return isFamily(source) ? hasDroppingAttention(graph)
                          : !ir::bodyOf(graph).getOps<ir::DropoutOp>().empty();
}

std::vector<Pin> pinsOf(const ModelSource& source, const Options& options) {
  std::vector<Pin> pins;
  pins.reserve(options.shards.size());
  for (const auto& [name, tuples] : options.shards) pins.push_back({name, tuples});
  for (const std::string& pin : ir::pinsOf(*source.imported().graph)) {
    pins.push_back(parsePin(pin, "the model's pin " + printable(pin)));
  }
  return pins;
}

// The ops of a normalised graph, by their names.
class NamedOps {
 public:
  explicit NamedOps(mlir::OwningOpRef<mlir::ModuleOp> graph) : graph_(std::move(graph)) {
    for (mlir::Operation& op : ir::bodyOf(*graph_)) {
      if (llvm::isa<ir::FactorOp>(op)) ops_[ir::nameOf(&op)] = &op;
    }
  }

  mlir::ModuleOp graph() const { return *graph_; }

  // The first that the pin means, or null. A recognised attention has its softmax's name, but more
  // tuples.
  mlir::Operation* find(const Pin& pin) const {
    const auto exact = ops_.find(pin.name);
    const auto named = exact != ops_.end() ? exact : llvm::find_if(ops_, [&](const auto& entry) {
      return fnmatch(pin.name.c_str(), entry.first.c_str(), 0) == 0;
    });
    if (named == ops_.end()) return nullptr;
    const bool meansSoftmax = llvm::isa<ir::AttentionOp>(named->second) && pin.tuples.size() == 1;
    return meansSoftmax ? nullptr : named->second;
  }

 private:
  mlir::OwningOpRef<mlir::ModuleOp> graph_;
  std::map<std::string, mlir::Operation*> ops_;
};

}  // namespace

AttentionForm chooseAttentionForm(const ModelSource& source, const Options& options,
                                  const std::optional<Plan>& loaded, NormalizedIn normalizedIn,
                                  const Notes& note) {
  if (!mayDropInAttention(source)) return AttentionForm::Fused;
  if (!options.uses(Optimization::FusedAttention)) return AttentionForm::WrittenOut;
  std::vector<Pin> wanted = pinsOf(source, options);
  if (wanted.empty() && !loaded) return AttentionForm::Fused;
  const NamedOps fused(normalizedIn(AttentionForm::Fused));
  if (!hasDroppingAttention(fused.graph())) return AttentionForm::Fused;
  // A pin of the fused op overrides a loaded plan, as any pin does.
  const bool pinsFusedOp = llvm::any_of(wanted, [&](const Pin& pin) {
    return llvm::isa_and_present<ir::AttentionOp>(fused.find(pin));
  });
  if (loaded && !pinsFusedOp) {
    for (const PlannedOp& op : loaded->ops) wanted.push_back({op.name, op.tuples});
  }
  std::erase_if(wanted, [&](const Pin& pin) { return fused.find(pin) != nullptr; });
  if (wanted.empty()) return AttentionForm::Fused;

  const NamedOps written(normalizedIn(AttentionForm::WrittenOut));
  const auto inner = llvm::find_if(wanted, [&](const Pin& pin) { return written.find(pin); });
  if (inner == wanted.end()) return AttentionForm::Fused;
  note(concat("attention that has dropout is not fused, and stores its scores, since ",
              printable(inner->name), " is inside it and has a strategy; to fuse it, plan without ",
              "the strategies of such ops"));
  return AttentionForm::WrittenOut;
}

void applyAttentionForm(AttentionForm form, const ModelSource& source, mlir::ModuleOp graph) {
  if (form == AttentionForm::Fused) return;
  graph->setAttr(ir::kUnfusedDropoutAttr, mlir::UnitAttr::get(graph.getContext()));
  if (isFamily(source)) hugging_face::writeOutAttention(graph);
}

}  // namespace partita
