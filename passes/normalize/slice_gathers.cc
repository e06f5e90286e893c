// A gather whose indices are known and evenly spaced is a slice. Exporters spell position tables
// and the broadcast of a mask this way.

#include "base/support/text.h"
#include "ir/builder/unused_ops.h"
#include "passes/normalize/constants.h"
#include "passes/passes.h"

namespace partita::passes {

#define GEN_PASS_DEF_SLICEGATHERS
#include "passes/passes.h.inc"

namespace normalize {
namespace {

// Indices that cost more than this are left for the program to check.
constexpr int64_t kMostWork = 1 << 22;

void checkIndices(ir::GatherOp gather, int64_t size, int64_t least, int64_t greatest) {
  if (greatest < size && least >= (gather.getWrap() ? -size : 0)) return;
  auto table = gather->getOperand(0).getDefiningOp<ir::ParameterOp>();
  refuse(printable(ir::nameOf(gather)), ": the index ", greatest >= size ? greatest : least,
         " is outside ", table ? printable(ir::nameOf(table)) + ", " : "", "a table of ", size,
         " entries; if these are positions, bind a shorter sequence with --dim");
}

void replaceBySlice(ir::GatherOp gather, Form form, const Progression& indices) {
  Shape steps(form.sizes.size(), 0);
  Factors moving;
  for (auto [factor, step] : llvm::zip(form.operands[1].factors, indices.steps)) {
    steps[factor] = step;
    if (step != 0) moving.push_back(factor);
  }
  if (!ir::common(moving, form.operands[0].factors).empty()) return;
  std::ranges::sort(moving, std::greater(), [&](int factor) { return std::abs(steps[factor]); });
  for (auto [outer, inner] : llvm::zip(moving, llvm::drop_begin(moving, moving.empty() ? 0 : 1))) {
    if (steps[outer] != steps[inner] * form.sizes[inner]) return;
  }

  // The slice counts through its result's factors in the order of their numbers.
  form.keepOnly(0);
  Factors made;
  for (int factor : moving) {
    made.push_back(addFactors(form.sizes, {form.sizes[factor]}).front());
    std::ranges::replace(form.result, factor, made.back());
  }
  Form copy{.result = form.result, .sizes = form.sizes};
  form.result = ir::common(form.result, ir::joined(form.operands[0].factors, made));
  mlir::Builder builder(gather);
  const DType type = ir::dtypeOf(gather);
  Operation* slice =
      createOp(gather, ir::SliceOp::getOperationName(), form, type,
               {{"start", builder.getI64IntegerAttr(indices.first)},
                {"step", builder.getI64IntegerAttr(moving.empty() ? 1 : steps[moving.back()])}});
  ir::setName(slice, ir::nameOf(gather));
  copy.add(Operand::of({slice->getResult(0), form.result}));
  gather->replaceAllUsesWith(createElementwise(gather, Function::Copy, copy, type));
}

struct SliceGathers : impl::SliceGathersBase<SliceGathers> {
  void run(mlir::ModuleOp graph) override {
    bool hasFound = false;
    ir::eraseUnusedOps(graph);
    Constants constants(graph);
    for (ir::GatherOp gather : ir::bodyOf(graph).getOps<ir::GatherOp>()) {
      const Value indices = gather->getOperand(1);
      const Form form = Form::of(gather);
      const int64_t size = sizeOf(form.onlyInOperand(0), form.sizes);
      std::optional<Progression> progression = constants.progressionOf(indices);
      if (!progression) {
        const ir::Tensor* known = constants.evaluate(indices, kMostWork);
        if (known == nullptr) continue;
        const auto [least, greatest] = std::ranges::minmax(known->integers());
        checkIndices(gather, size, least, greatest);
        progression = fitProgression(*known);
        if (!progression) continue;
      }
      const auto [least, greatest] = progression->bounds(ir::shapeOf(indices));
      checkIndices(gather, size, least, greatest);
      if (greatest < 0) progression->first += size;
      // A slice would give the padding entry a gradient.
      if ((least >= 0 || greatest < 0) && !isPinned(gather) && !gather.getPadding()) {
        replaceBySlice(gather, form, *progression);
        hasFound = true;
      }
    }
    ir::eraseUnusedOps(graph);
    if (!hasFound) markAllAnalysesPreserved();
  }
};

}  // namespace
}  // namespace normalize
}  // namespace partita::passes
