#include "compiler/import/hugging_face/router.h"

#include <cmath>

#include "base/support/error.h"
#include "ir/builder/experts.h"
#include "ir/dialect/precision_notes.h"
#include "ir/dialect/routers.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {
namespace {

using ir::Builder;
using ir::Function;

// Far above any real model. Each may be tensors of its own, which are looked up one by one.
constexpr int64_t kMostExperts = 1 << 16;

int64_t slotCount(const Config& config, int64_t experts) {
  const std::string key = "num_experts_per_tok";
  const int64_t slots = config.integer(key);
  if (slots > experts) {
    config.refuseField(key, concat(", but a token has only ", experts, " experts to choose from"));
  }
  return slots;
}

// Of transformers' heads, only the language model's adds the loss.
double lossWeight(const Network& network) {
  const Config& config = network.config();
  const bool counts = network.task().training && network.task().head == Head::LanguageModel &&
                      config.flag("output_router_logits");
  return counts ? config.real("router_aux_loss_coef") : 0;
}

Value where(Builder& builder, Value condition, Value x, double otherwise) {
  return builder.elementwise(Function::Select, {condition, x, builder.scalar(otherwise)});
}

Value isAmongBest(Builder& builder, Value scores, int64_t count) {
  return ir::chosenMask(builder, ir::topK(builder, scores, count), widthOf(scores));
}

// With a dimension of size 1 before dimension `dim`.
Value widened(Builder& builder, Value x, int64_t dim) {
  Shape shape = ir::shapeOf(x);
  shape.insert(shape.begin() + dim, 1);
  return builder.reshape(x, shape);
}

Value keptInF32(Value parameter) {
  parameter.getDefiningOp()->setAttr(ir::kKeepsF32Attr,
                                     mlir::UnitAttr::get(parameter.getContext()));
  return parameter;
}

struct Groups {
  int64_t count, kept, size;
};

Groups readGroups(const Config& config, int64_t experts) {
  const int64_t count = config.integer("n_group"), kept = config.integer("topk_group");
  if (experts % count != 0 || (kept < count && experts == count)) {
    config.refuseField("n_group",
                       concat("; the ", experts, " experts must make equal groups of 2 or more"));
  }
  if (kept > count) config.refuseField("topk_group", concat(", but n_group is ", count));
  return {count, kept, experts / count};
}

// -inf outside the groups whose two best scores add up to the most. A group is a mask: reshaping
// to [groups, size] would cut the experts' dimension in two throughout the layer.
Value withinBestGroups(Builder& builder, Value scores, const Groups& groups) {
  if (groups.kept == groups.count) return scores;
  const Value groupOfExpert = builder.elementwise(
      Function::Div, {builder.iota(widthOf(scores)), builder.integer(groups.size).value});
  const Value isMember = builder.elementwise(
      Function::Equal, {widened(builder, builder.iota(groups.count), 1), groupOfExpert});
  // [batch, seq, groups, experts]
  const Value byGroup = where(builder, isMember, widened(builder, scores, 2), -HUGE_VAL);
  const Value bestTwo = where(builder, isAmongBest(builder, byGroup, 2), byGroup, 0);
  const Value isKept =
      isAmongBest(builder, builder.reduce(ir::Combiner::Sum, bestTwo, {3}), groups.kept);
  const Value isOpen = builder.elementwise(Function::And, {widened(builder, isKept, 3), isMember});
  return where(builder, builder.reduce(ir::Combiner::Max, isOpen, {2}), scores, -HUGE_VAL);
}

}  // namespace

int64_t expertCount(const Config& config, const std::string& key, const std::string& alias,
                    int64_t least) {
  const std::string& given = config.has(alias) ? alias : key;
  const int64_t experts = config.integer(given, std::nullopt, least);
  if (experts > kMostExperts) config.refuseField(given, concat("; the most is ", kMostExperts));
  return experts;
}

Routes softmaxRouter(Network& network, const std::string& module, Value x,
                     const SoftmaxRouterSpec& spec) {
  const Value logits = network.linear(module, x, spec.experts, {.hasBias = spec.hasBias});
  Builder& builder = network.in(module);
  const Value choices = ir::topK(builder, logits, slotCount(network.config(), spec.experts));
  ir::markRouter(choices, ir::RouterScores::Logits, lossWeight(network));
  const Value isChosen = ir::chosenMask(builder, choices, spec.experts);
  return {choices, spec.isNormalised
                       ? builder.softmax(where(builder, isChosen, logits, -HUGE_VAL), {-1})
                       : where(builder, isChosen, builder.softmax(logits, {-1}), 0)};
}

Routes sigmoidRouter(Network& network, const std::string& module, Value x, int64_t experts) {
  constexpr double kLeastSum = 1e-20;
  const Config& config = network.config();
  const Groups groups = readGroups(config, experts);
  network.refuseStoredBias(module);
  const Value logits =
      network.project(module, x, keptInF32(network.table(module, experts, widthOf(x))));
  const Value bias = keptInF32(network.buffer(module + ".e_score_correction_bias", {experts}));

  Builder& builder = network.in(module);
  const Value scores = builder.elementwise(Function::Sigmoid, {logits});
  const Value corrected = withinBestGroups(builder, network.add(module, scores, bias), groups);
  const Value choices = ir::topK(builder, corrected, slotCount(config, groups.kept * groups.size));
  ir::markRouter(choices, ir::RouterScores::Other);

  Value weights = where(builder, ir::chosenMask(builder, choices, experts), scores, 0);
  if (config.flag("norm_topk_prob")) {
    const Value sum = widened(builder, builder.reduce(ir::Combiner::Sum, weights, {2}), 2);
    weights = builder.elementwise(Function::Div,
                                  {weights, network.add(module, sum, builder.scalar(kLeastSum))});
  }
  return {choices, network.scale(module, weights, config.positive("routed_scaling_factor"))};
}

}  // namespace partita::hugging_face
