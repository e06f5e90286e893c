#include "compiler/import/arrays/attention.h"

#include <cmath>
#include <numeric>

#include "compiler/import/arrays/einsum.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/dropout.h"
#include "compiler/import/torch/ops/ops.h"
#include "ir/dialect/annotations.h"

namespace partita::torch_import {
namespace {

Array withRank(const Array& x, size_t rank) {
  return reshape(x, broadcastShapes(x.shape, Shape(rank, 1)));
}

// `x` with these leading dimensions, and its own last two.
Array withRows(const Array& x, Shape leading) {
  leading.insert(leading.end(), x.shape.end() - 2, x.shape.end());
  return broadcast(x, leading);
}

// Keys and values are [batch..., key heads, keys, width]. Queries, the mask and the result have the
// group of each key head's queries after that head.
class Attention {
 public:
  explicit Attention(Call& call) : call_(call), isCausal_(call.flag("is_causal", false)) {
    call.ignore({"enable_gqa"});
    if (call.shape().size() < 2) refuse("needs positions and a width");
    Shape leading = broadcastShapes(call.shape(), {1, 1, 1});
    const size_t rank = leading.size();
    leading.resize(rank - 2);
    const Array query = withRows(withRank(call.tensor("query"), rank), leading);
    const Array key = withRank(call.tensor("key"), rank);
    const Array value = withRank(call.tensor("value"), rank);
    const int64_t heads = leading.back();
    const int64_t keyHeads = std::lcm(key.shape[rank - 3], value.shape[rank - 3]);
    if (keyHeads == 0 || heads % keyHeads != 0) {
      refuse(heads, " heads of queries cannot share ", keyHeads, " heads of keys");
    }
    leading.back() = keyHeads;
    query_ = groupedHeads(query, keyHeads);
    key_ = withRows(withHeads(key, keyHeads), leading);
    value_ = withRows(withHeads(value, keyHeads), leading);
    if (call.has("attn_mask"))
      mask_ = groupedHeads(withRank(call.tensor("attn_mask"), rank), keyHeads);
    scale_ = call.real("scale", 1 / std::sqrt(static_cast<double>(query.shape.back())));
  }

  Array build() {
    const double rate = effectiveRate(call_, call_.real("dropout_p", 0));
    const bool isEmpty = query_.isEmpty() || key_.isEmpty() || value_.isEmpty();
    return reshape(rate == 1 || isEmpty ? spelledOut(rate) : fused(rate), call_.shape());
  }

 private:
  // Keys and values may each be shared by their own count of heads.
  static Array withHeads(const Array& x, int64_t heads) {
    Shape shape = x.shape;
    const int64_t own = shape.end()[-3];
    if (own == heads || own == 1) return x;
    Shape repeated = shape;
    repeated.insert(repeated.end() - 2, heads / own);
    shape.end()[-3] = heads;
    return reshape(broadcast(unsqueeze(x, {-3}), repeated), shape);
  }

  Array fused(double rate) {
    const int shared = static_cast<int>(key_.rank()) - 2;
    const int group = shared, query = shared + 1, key = shared + 2, width = shared + 3;
    const int valueWidth = shared + 4;
    const auto of = [&](const ir::Factors& own) {
      return ir::joined(ir::firstFactors(shared), own);
    };
    ir::FactorMap map{{of({group, query, width}), of({key, width}), of({key, valueWidth})},
                      of({group, query, valueWidth})};
    std::vector<mlir::Value> operands{query_.value, key_.value, value_.value};
    if (mask_) {
      map.operands.push_back(of({group, query, key}));
      operands.push_back(mask_->value);
    }
    const ir::AttentionSpec spec{.equation = map.toString(),
                                 .queries = ir::toLetters({query}),
                                 .scale = scale_,
                                 .causal = isCausal_,
                                 .dropout = rate};
    Array result = call_.main(query_.with(call_.builder().attention(spec, operands)));
    declareDims(result.value.getDefiningOp(), shared - 1);
    return result;
  }

  // Users' tuples count the call's dimensions, not the grouped ones.
  void declareDims(mlir::Operation* op, int heads) {
    ir::DeclaredDims declared = ir::declaredDimsOf(op);
    for (auto [dims, name] :
         llvm::zip(declared, std::array{"query", "key", "value", "attn_mask"})) {
      if (std::ssize(dims) == query_.rank()) {
        dims[heads] = ir::joined(dims[heads], dims[heads + 1]);
        dims.erase(dims.begin() + heads + 1);
      }
      dims.erase(dims.begin(), dims.end() - call_.tensor(name).rank());
    }
    ir::setDeclaredDims(op, declared);
  }

  // The fused op takes no empty tensor, and cannot drop everything.
  Array spelledOut(double rate) {
    Array scores = call_.main(einsum("...gid,...jd->...gij", {query_, key_})) * scale_;
    if (mask_) scores = maskedScores(scores, *mask_);
    if (isCausal_) {
      const Array keys = positions(call_.builder(), scores.shape.back());
      scores = maskedScores(scores, keys <= positions(call_.builder(), scores.shape.end()[-2], 1));
    }
    const Array weights = mask_ ? softmaxOfVisible(scores, -1) : softmax(scores, {-1});
    return einsum("...gij,...je->...gie", {dropped(call_, weights, rate), value_});
  }

  Call& call_;
  bool isCausal_;
  Array query_, key_, value_;
  std::optional<Array> mask_;
  double scale_ = 1;
};

Array attention(Call& call) { return Attention(call).build(); }

}  // namespace

Translations attentionOps() {
  return {{"scaled_dot_product_attention", attention},
          {"_scaled_dot_product_flash_attention_for_cpu", attention}};
}

}  // namespace partita::torch_import
