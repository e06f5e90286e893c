// If a mask hides every later key, and perhaps every key from some distance back, that becomes an
// attribute. The mask is then built again with what is constant among the keys that are left
// replaced by its value there; simplifying usually leaves just the padding, [batch, keys].

#include "llvm/ADT/BitVector.h"

#include "ir/builder/unused_ops.h"
#include "passes/normalize/mask_bounds.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_FINDCAUSALITY
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// What an attention op is to become.
struct Band {
  int64_t window = 0;
  ir::Term mask;
};

class MaskReader {
 public:
  MaskReader(ir::AttentionOp op, Constants& constants)
      : op_(op), bounds_(op, constants), form_(bounds_.form), distances_(bounds_.distances) {}

  std::optional<Band> findBand() {
    if (!bounds_.isKnown()) return std::nullopt;
    llvm::BitVector hidden(distances_.count());
    for (int64_t at = 0; at < distances_.count(); ++at) hidden[at] = bounds_.hides(at);
    const int64_t own = distances_.indexOf(0);
    const auto given = static_cast<int64_t>(op_.getWindow());
    if (op_.getCausal()) hidden.set(0, own);
    if (given > 0 && given < distances_.queries()) hidden.set(own + given, distances_.count());
    if (distances_.keys() == 1 || hidden.find_first_unset() < own) return std::nullopt;

    visible_ = {own, hidden.find_last_unset() + 1};
    const ir::Term mask = form_.operands[ir::AttentionOp::kMask];
    return Band{visible_.end < distances_.count() ? visible_.size() : 0, amongVisible(mask)};
  }

 private:
  // A term that equals this one at the visible distances.
  ir::Term amongVisible(const ir::Term& term) {
    if (!distances_.spansBoth(term) || budget_-- <= 0) return term;
    if (const ir::Tensor* profile = distances_.profileOf(term)) {
      const auto shown = llvm::ArrayRef(profile->values).slice(visible_.begin, visible_.size());
      const auto differs = [&](ir::Scalar element) {
        return isFloat(profile->type) ? element.real != shown[0].real
                                      : element.integer != shown[0].integer;
      };
      if (llvm::any_of(shown, differs)) return term;
      return {createConstant(op_, {profile->type, {}, {shown[0]}}), {}};
    }
    const std::optional<Function> function = functionOf(term.value);
    if (!function) return term;
    Form form = expand(term, form_.sizes);
    bool isChanged = false;
    for (ir::Term& part : form.operands) {
      const Value before = part.value;
      part = amongVisible(part);
      isChanged |= part.value != before;
    }
    if (!isChanged) return term;
    form.result = ir::common(form.result, form.operandFactors());
    Operation* rebuilt = createElementwise(op_, *function, form, ir::dtypeOf(term.value));
    ir::setName(rebuilt, ir::nameOf(term.value.getDefiningOp()));
    return {rebuilt->getResult(0), form.result};
  }

  ir::AttentionOp op_;
  MaskBounds bounds_;
  Form& form_;
  Distances& distances_;
  int budget_ = kMostMaskOps;
  Range visible_;
};

struct FindCausality : impl::FindCausalityBase<FindCausality> {
  void run(mlir::ModuleOp graph) override {
    Constants constants(graph);
    // Layers share their mask, so it is read once.
    std::map<std::vector<const void*>, std::optional<Band>> known;
    std::vector<std::pair<ir::AttentionOp, Band>> found;
    for (ir::AttentionOp op : ir::bodyOf(graph).getOps<ir::AttentionOp>()) {
      if (!op.getMask()) continue;
      const auto [entry, isNew] = known.try_emplace(
          {op.getMask().getAsOpaquePointer(), op.getFactorsAttr().getAsOpaquePointer(),
           op.getAxesAttr().getAsOpaquePointer(), op.getCausalAttr().getAsOpaquePointer(),
           op.getWindowAttr().getAsOpaquePointer(),
           op->getOperand(0).getType().getAsOpaquePointer(),
           op->getOperand(1).getType().getAsOpaquePointer()});
      if (isNew) entry->second = MaskReader(op, constants).findBand();
      if (entry->second) found.emplace_back(op, *entry->second);
    }
    for (auto& [op, band] : found) {
      Form form = Form::of(op);
      // A factor that only the mask has must not be lost.
      const Factors before = form.operandFactors();
      form.operands[ir::AttentionOp::kMask] = band.mask;
      if (!areSameSet(before, form.operandFactors())) continue;
      form.store(op);
      op.setCausal(true);
      op.setWindow(band.window);
    }
    ir::eraseUnusedOps(graph);
    if (found.empty()) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
