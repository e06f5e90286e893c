// Embeddings, and bags of them.

#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/arrays/ordering.h"
#include "compiler/import/torch/ops/ops.h"

namespace partita::torch_import {
namespace {

enum class BagMode { Sum, Mean, Max };

Array embedding(Call& call) {
  call.ignore({"sparse"});
  const Array table = call.tensor("weight"), indices = call.tensor("indices");
  const int64_t padding = call.integer("padding_idx", -1);
  Array rows =
      call.main(embed(table, indices, padding < 0 ? std::nullopt : std::optional(padding)));
  checkIndices(call.known(), indices, table.shape[0], Negative::IsError);
  if (!call.flag("scale_grad_by_freq", false) || !call.training()) return rows;
  const Selection named = Selection::ofSlices({table.shape[0]}, indices, 0, Negative::IsError);
  const Array uses = cast(named.read(named.counts()), rows.type);
  return withSlope(withoutGradient(rows), rows, unsqueeze(1 / uses, {-1}));
}

// Which bag each index is in. Values have the dimensions of the indices, and then a width.
class Bags {
 public:
  Bags(KnownValues& known, const Array& offsets, int64_t indices, bool includesEnd)
      : count_(offsets.size() - (includesEnd ? 1 : 0)), shape_{indices} {
    const int64_t each = indices / count_;
    const ir::Tensor* starts = known.find(offsets.held(), KnownValues::kAffordable);
    const auto isEven = [&](int64_t bag) { return starts->integer(bag) == bag * each; };
    if (starts != nullptr && each * count_ == indices &&
        llvm::all_of(llvm::seq(offsets.size()), isEven)) {
      shape_ = {count_, each};
      return;
    }
    // What comes after the end is in one more bag. What comes before the first is an error.
    const Array all = positions(*offsets.builder, indices);
    ragged_ = placesAmong(cast(offsets, DType::I64), all, /*isAfter=*/true) - 1;
  }

  // Even bags are a dimension, so they stay apart as the rows of a batch do.
  Array arranged(const Array& ofIndices) const { return reshape(ofIndices, shape_); }
  // Within a bag, they ascend.
  Array places(ir::Builder& builder) const { return positions(builder, shape_.back(), 1); }

  Array combine(Combiner combiner, const Array& values) const {
    if (!ragged_) return reduce(combiner, values, {1});
    return slice(selectionOf(values.shape.back()).combine(combiner, values), 0, 0, count_);
  }
  // Each index's row of what `combine` gave.
  Array spread(const Array& ofBags) const {
    if (!ragged_) return unsqueeze(ofBags, {1});
    return take(ofBags,
                apply(Function::Min, {*ragged_, ragged_->scalar(static_cast<double>(count_ - 1))}),
                0);
  }
  Array pick(const Array& values, const Array& places) const {
    return ragged_ ? takeAlong(values, places, 0)
                   : element(takeAlong(values, unsqueeze(places, {1}), 1), 1, 0);
  }

 private:
  Selection selectionOf(int64_t width) const {
    return Selection::ofSlices({count_ + 1, width}, *ragged_, 0, Negative::IsError);
  }

  int64_t count_;
  Shape shape_;
  std::optional<Array> ragged_;
};

// The first of equal rows gets the gradient, and an empty bag gives 0.
Array largestOf(const Bags& bags, const Array& rows, const Array& isSkipped) {
  const Array scores = replaced(withoutGradient(rows), isSkipped, -HUGE_VAL);
  const Array isBest = equal(scores, bags.spread(bags.combine(Combiner::Max, scores))) |
                       apply(Function::IsNan, {scores});
  const Array places = bags.places(*rows.builder);
  const auto none = static_cast<double>(places.size());
  const Array first = bags.combine(Combiner::Min, replaced(places, ~isBest | isSkipped, none));
  const Array isEmpty = ~(first < none);
  return replaced(bags.pick(rows, replaced(first, isEmpty, 0)), isEmpty, 0);
}

Array embeddingBag(Call& call) {
  call.ignore({"sparse"});
  const Array table = call.tensor("weight"), given = call.tensor("indices");
  const Array offsets = call.tensor("offsets");
  const int64_t mode = call.integer("mode", 0);
  const bool includesEnd = call.flag("include_last_offset", false);
  if (mode < 0 || mode > static_cast<int64_t>(BagMode::Max)) refuse("there is no mode ", mode);
  if (table.rank() != 2 || given.rank() != 1 || offsets.rank() != 1 ||
      (includesEnd && offsets.size() < 2)) {
    refuse("a table of shape ", toString(table.shape), ", indices of ", toString(given.shape),
           " and offsets of ", toString(offsets.shape), " do not fit");
  }
  if (call.flag("scale_grad_by_freq", false) && call.training()) {
    refuse("scale_grad_by_freq is not supported");
  }
  // Only the public op counts its padding from the end.
  const bool wraps = call.overload() == "padding_idx" && call.has("padding_idx");
  int64_t padding = call.integer("padding_idx", -1);
  if (wraps && padding < 0) padding += table.shape[0];
  const std::optional<Array> weights = call.optionalTensor("per_sample_weights");
  if (given.isEmpty() || offsets.isEmpty()) return broadcast(table.scalar(0), call.shape());
  checkIndices(call.known(), given, table.shape[0], Negative::IsError);

  const Bags bags(call.known(), offsets, given.size(), includesEnd);
  const Array indices = bags.arranged(given);
  Array rows = call.main(embed(table, indices, std::nullopt));
  if (weights) rows = rows * unsqueeze(bags.arranged(*weights), {-1});
  const Array isSkipped = padding >= 0
                              ? unsqueeze(equal(indices, static_cast<double>(padding)), {-1})
                              : cast(indices.scalar(0), DType::Bool);
  if (static_cast<BagMode>(mode) == BagMode::Max) return largestOf(bags, rows, isSkipped);
  Array sums = bags.combine(Combiner::Sum, padding >= 0 ? replaced(rows, isSkipped, 0) : rows);
  if (static_cast<BagMode>(mode) == BagMode::Sum) return sums;
  const Array counted = broadcast(cast(~isSkipped, DType::F32), unsqueeze(indices, {-1}).shape);
  const Array sizes = bags.combine(Combiner::Sum, counted);
  return sums / apply(Function::Max, {sizes, sizes.scalar(1)});
}

}  // namespace

Translations embeddingOps() {
  return {{"_embedding_bag", embeddingBag},
          {"_embedding_bag_forward_only", embeddingBag},
          {"embedding", embedding},
          {"embedding_bag", embeddingBag}};
}

}  // namespace partita::torch_import
