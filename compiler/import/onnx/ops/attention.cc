// Attention and RotaryEmbedding.

#include <cmath>

#include "compiler/import/arrays/attention.h"
#include "compiler/import/arrays/indexing.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/onnx/ops/ops.h"
#include "ir/dialect/annotations.h"

namespace partita::onnx_import {
namespace {

// [batch, positions, heads * width] or [batch, heads, positions, width], as the latter.
Array withHeads(Call& call, const Array& x, const std::string& headsAttribute) {
  if (x.isEmpty()) refuse("the shape ", toString(x.shape), " is empty");
  if (x.rank() == 4) {
    const int64_t heads = call.integer(headsAttribute, 0);
    if (heads != 0 && heads != x.shape[1]) {
      refuse(headsAttribute, " is ", heads, ", but the shape is ", toString(x.shape));
    }
    return x;
  }
  if (x.rank() != 3) refuse("needs 3 or 4 dimensions, not the shape ", toString(x.shape));
  const int64_t heads = call.required<int64_t>(headsAttribute);
  if (heads < 1 || x.shape[2] % heads != 0) {
    refuse("the shape ", toString(x.shape), " does not hold ", heads, " heads");
  }
  return transpose(reshape(x, {x.shape[0], x.shape[1], heads, x.shape[2] / heads}), {0, 2, 1, 3});
}

// Back to the form that `original` had.
Array withoutHeads(const Array& x, const Array& original) {
  if (original.rank() == 4) return x;
  return reshape(transpose(x, {0, 2, 1, 3}), {x.shape[0], x.shape[2], x.shape[1] * x.shape[3]});
}

class Attention {
 public:
  explicit Attention(Call& call)
      : call_(call),
        query_(withHeads(call, call.operand(0), "q_num_heads")),
        key_(withHeads(call, call.operand(1), "kv_num_heads")),
        value_(withHeads(call, call.operand(2), "kv_num_heads")) {
    if (call.has(4) || call.has(5)) {
      if (call.has(6)) refuse("takes either past keys or nonpad_kv_seqlen, not both");
      past_ = -key_.shape[2];
      key_ = concatenate({call.operand(4), key_}, 2);
      value_ = concatenate({call.operand(5), value_}, 2);
      if (key_.rank() != 4 || value_.rank() != 4) refuse("past keys and values have 4 dimensions");
      past_ += key_.shape[2];
    }
    const Shape& q = query_.shape;
    const Shape& k = key_.shape;
    if (q[0] != k[0] || q[1] % k[1] != 0 || q[3] != k[3] ||
        !std::equal(k.begin(), k.begin() + 3, value_.shape.begin())) {
      refuse("queries ", toString(q), ", keys ", toString(k), " and values ",
             toString(value_.shape), " do not fit each other");
    }
    scores_ = {q[0], q[1], q[2], k[2]};
    scale_ = call.real("scale", 1 / std::sqrt(static_cast<double>(q[3])));
    call.acceptPrecision("softmax_precision");
    call.give(1, key_);
    call.give(2, value_);
  }

  Array build() {
    const double cap = call_.real("softcap", 0);
    if (cap < 0) refuse("softcap is ", cap, ", but must not be negative");
    const int64_t stage = call_.integer("qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3) refuse("qk_matmul_output_mode is ", stage, ", not 0 to 3");
    const bool isFused = cap == 0 && !call_.wants(3);
    const bool isCausal = call_.flag("is_causal");
    // The op's own causality lines the first query up with the first key.
    const bool isPlainlyCausal = isFused && isCausal && past_ == 0 && !call_.has(6);
    readMask();
    hideByPosition(isCausal && !isPlainlyCausal);
    const Array result = isFused ? fused(isPlainlyCausal) : spelledOut(cap, stage);
    return withoutHeads(ungrouped(result), call_.operand(0));
  }

 private:
  void readMask() {
    if (!call_.has(3)) return;
    Array mask = call_.operand(3);
    if (mask.type != DType::Bool && !isFloat(mask.type)) {
      refuse("the mask is ", nameOf(mask.type), ", not bool or a float");
    }
    // Since opset 24 a short mask hides the remaining keys; before, one of length 1 broadcast.
    if (mask.rank() > 0 && mask.shape.back() < scores_[3] && call_.opset() >= 24) {
      Shape rest = mask.shape;
      rest.back() = scores_[3] - rest.back();
      mask = concatenate({mask, broadcast(hiddenValue(mask), rest)}, -1);
    }
    if (broadcastShapes(mask.shape, scores_) != scores_) {
      refuse("the mask ", toString(mask.shape), " does not fit the scores ", toString(scores_));
    }
    mask_ = mask;
  }

  void keepOnly(const Array& isVisible) {
    mask_ = mask_ ? where(isVisible, *mask_, hiddenValue(*mask_)) : isVisible;
  }

  void hideByPosition(bool isCausal) {
    const Array j = positions(call_.builder(), scores_[3]);
    Array i = plus(positions(call_.builder(), scores_[2], 1), past_);
    if (call_.has(6)) {
      const Array length = reshape(call_.operand(6), {scores_[0], 1, 1, 1});
      keepOnly(j < length);
      i = i + plus(length, -scores_[2]);
    }
    if (isCausal) keepOnly(j <= i);
    const auto limit = [&](const std::string& window, const Array& distance) {
      const int64_t size = call_.integer(window, -1);
      if (size < -1) refuse(window, " is ", size, ", but must be -1 or more");
      if (size >= 0) keepOnly(distance <= distance.scalar(size));
    };
    limit("left_window_size", i - j);
    limit("right_window_size", j - i);
  }

  // [batch, heads, m, n], or what broadcasts to it, as [batch, key heads, group, m, n].
  Array grouped(const Array& x) const {
    return groupedHeads(reshape(x, broadcastShapes(x.shape, {1, 1, 1, 1})), key_.shape[1]);
  }

  Array ungrouped(const Array& x) const {
    return reshape(x, {scores_[0], scores_[1], x.shape[3], x.shape[4]});
  }

  Array fused(bool isCausal) {
    std::vector<mlir::Value> operands{grouped(query_).value, key_.value, value_.value};
    if (mask_) operands.push_back(grouped(*mask_).value);
    const ir::AttentionSpec spec{
        .equation = concat("bcdeg,bcfg,bcfh", mask_ ? ",bcdef" : "", "->bcdeh"),
        .queries = "e",
        .scale = scale_,
        .causal = isCausal};
    const Array result = call_.main(query_.with(call_.builder().attention(spec, operands)));
    declareDims(result.value.getDefiningOp());
    return result;
  }

  // Users' tuples count the node's dimensions, not the grouped ones.
  void declareDims(mlir::Operation* op) {
    ir::DeclaredDims declared = ir::declaredDimsOf(op);
    declared.resize(call_.has(3) ? 4 : 3);
    for (auto [index, dims] : llvm::enumerate(declared)) {
      const int64_t rank = call_.operand(index).rank();
      if (dims.size() == 5) {
        dims[1] = ir::joined(dims[1], dims[2]);
        dims.erase(dims.begin() + 2);
      }
      if (index == 3) {
        dims.erase(dims.begin(), dims.end() - rank);
      } else if (rank == 3) {
        dims = {dims[0], dims[2], ir::joined(dims[1], dims[3])};
      }
    }
    ir::setDeclaredDims(op, declared);
  }

  // For capped scores, and for scores that are a result. `stage` picks which those are.
  Array spelledOut(double cap, int64_t stage) {
    ir::Builder& builder = call_.builder();
    const mlir::Value products =
        builder.dot("bkgid,bkjd->bkgij", grouped(query_).value, key_.value);
    std::vector<Array> stages{times(call_.main(query_.with(products)), scale_)};
    Array scores = stages.back();
    if (cap > 0) scores = times(apply(Function::Tanh, {scores / scores.scalar(cap)}), cap);
    stages.push_back(scores);
    if (mask_) scores = maskedScores(scores, grouped(*mask_));
    stages.push_back(scores);
    const Array weights = mask_ ? softmaxOfVisible(scores, -1) : softmax(scores, {-1});
    stages.push_back(weights);
    call_.give(3, ungrouped(stages[stage]));
    return query_.with(builder.dot("bkgij,bkje->bkgie", weights.value, value_.value));
  }

  Call& call_;
  Array query_, key_, value_;  // [batch, heads, positions, width]
  int64_t past_ = 0;           // How many keys precede the first query.
  Shape scores_;               // [batch, heads, queries, keys]
  double scale_ = 1;
  std::optional<Array> mask_;  // Broadcasts to the scores.
};

Array attention(Call& call) { return Attention(call).build(); }

// A cache of cosines or sines as [batch, 1, positions, half].
Array anglesOf(Call& call, size_t operand, const Shape& wanted) {
  Array angles = call.operand(operand);
  if (call.has(3)) {
    if (angles.rank() != 2) refuse("the cache ", toString(angles.shape), " is no matrix");
    checkIndices(call.known(), call.operand(3), angles.shape[0]);
    angles = take(angles, call.operand(3), 0);
  }
  if (angles.rank() != 3 || angles.shape.back() != wanted.back() ||
      broadcastShapes(angles.shape, wanted) != wanted) {
    refuse("the angles have the shape ", toString(angles.shape), ", not ", toString(wanted));
  }
  return unsqueeze(angles, {1});
}

Array rotaryEmbedding(Call& call) {
  const Array x = withHeads(call, call.operand(0), "num_heads");
  const int64_t width = x.shape[3];
  const int64_t given = call.integer("rotary_embedding_dim", 0);
  const int64_t turned = given == 0 ? width : given;
  if (turned < 0 || turned > width || turned % 2 != 0) {
    refuse("cannot rotate ", turned, " elements of heads that have ", width);
  }
  const int64_t half = turned / 2;
  const Array cosines = anglesOf(call, 1, {x.shape[0], x.shape[2], half});
  const Array sines = anglesOf(call, 2, {x.shape[0], x.shape[2], half});

  const bool isInterleaved = call.flag("interleaved");
  const int64_t step = isInterleaved ? 2 : 1;
  const Array first = slice(x, 3, 0, half, step);
  const Array second = slice(x, 3, isInterleaved ? 1 : half, half, step);
  const Array real = call.main(first * cosines) - second * sines;
  const Array imaginary = second * cosines + first * sines;
  const Array rotated =
      isInterleaved ? reshape(concatenate({unsqueeze(real, {4}), unsqueeze(imaginary, {4})}, 4),
                              {x.shape[0], x.shape[1], x.shape[2], turned})
                    : concatenate({real, imaginary}, 3);
  return withoutHeads(concatenate({rotated, slice(x, 3, turned, width - turned)}, 3),
                      call.operand(0));
}

}  // namespace

Translations attentionOps() {
  return {{"Attention", attention}, {"RotaryEmbedding", rotaryEmbedding}};
}

}  // namespace partita::onnx_import
