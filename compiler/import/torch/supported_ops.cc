#include "compiler/import/torch/supported_ops.h"

#include "compiler/import/torch/ops/complex.h"
#include "compiler/import/torch/symbols/numbers.h"

namespace partita::torch_import {
namespace {

using Kind = Treatment::Kind;

const Translations& allTranslations() {
  static const Translations kAll = [] {
    Translations all;
    for (Translations (*family)() : {
             activationOps,  attentionOps, channelNormOps, convolvingOps, copyOps,      dropoutOps,
             elementwiseOps, embeddingOps, gradientOps,    indexingOps,   lossOps,      normOps,
             orderingOps,    poolingOps,   productOps,     randomOps,     recurrentOps, reducingOps,
             resizingOps,    sourceOps,    specialOps,     viewOps,
         }) {
      all.merge(family());
    }
    return all;
  }();
  return kAll;
}

template <class Entry>
const Entry* find(const std::map<std::string, Entry>& table, const std::string& name,
                  const std::string& overload) {
  auto found = table.find(name + "." + (overload.empty() ? "default" : overload));
  if (found == table.end()) found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

Treatment treatmentOnComplex(const OpName& op) {
  static const Translations kOps = [] {
    Translations all = complexOps();
    all.merge(fourierOps());
    return all;
  }();
  const Translation* translation = op.space == "aten" ? find(kOps, op.name, op.overload) : nullptr;
  if (translation == nullptr) return {Kind::Missing, op.name};
  return {.kind = Kind::Translation, .name = op.name, .translation = *translation};
}

Treatment treatmentOfAten(const OpName& op) {
  if (isAmong(op.name, {"_assert_async", "_assert_scalar", "_assert_tensor_metadata",
                        "sym_constrain_range", "sym_constrain_range_for_size"})) {
    return {Kind::Assertion, op.name};
  }
  if (isAmong(op.name, {"item", "_local_scalar_dense", "is_nonzero", "sym_size", "sym_numel",
                        "sym_stride", "sym_storage_offset", "sym_is_contiguous"})) {
    return {Kind::Query, op.name};
  }
  Treatment treatment{.name = op.name};
  if (op.name.starts_with("__i") && op.name != "__invert__") {
    treatment = {.name = "__" + op.name.substr(3), .isInPlace = true};
  } else if (op.name.ends_with('_') && !op.name.ends_with("__")) {
    treatment = {.name = op.name.substr(0, op.name.size() - 1), .isInPlace = true};
  }
  if (const Translation* translation = find(allTranslations(), treatment.name, op.overload)) {
    treatment.kind = Kind::Translation;
    treatment.translation = *translation;
    return treatment;
  }
  llvm::StringRef viewName = treatment.name;
  treatment.isCopy = viewName.consume_back("_copy");
  treatment.view = find(aliasingOps(), viewName.str(), op.overload);
  if (treatment.view != nullptr) {
    treatment.kind = Kind::View;
    treatment.name = viewName.str();
  }
  return treatment;
}

}  // namespace

Treatment treatmentOf(const Node& node) {
  return node.isComplex ? treatmentOnComplex(node.op) : treatmentOf(node.op);
}

Treatment treatmentOf(const OpName& op) {
  if (op.space == "aten") {
    const Treatment treatment = treatmentOfAten(op);
    return treatment.kind != Kind::Missing || treatment.isInPlace ? treatment
                                                                  : treatmentOnComplex(op);
  }
  if (op.space == "higher_order" &&
      isAmong(op.name, {"wrap_with_set_grad_enabled", "wrap_with_autocast", "cond", "wrap",
                        "tag_activation_checkpoint", "invoke_subgraph", "hints_wrapper"})) {
    return {Kind::Region, op.name};
  }
  if (isAmong(op.space, {"_operator", "math", "torch", "builtins"}) && isArithmetic(op.name)) {
    return {Kind::Arithmetic, op.name};
  }
  if (const Translation* own = find(allTranslations(), op.space + "." + op.name, op.overload)) {
    return {.kind = Kind::Translation, .name = op.name, .translation = *own};
  }
  return {Kind::Missing, op.name};
}

}  // namespace partita::torch_import
