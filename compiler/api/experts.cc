// Model's calls for expert layers.

#include "ir/builder/experts.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/api/graph.h"
#include "ir/builder/real.h"
#include "ir/dialect/routers.h"
#include "ir/dialect/types.h"
#include "partita/model.h"

namespace partita::v1 {
namespace {

using detail::live;
using Operands = detail::Graph::Operands;

// Builds the ops of one call, whose first two operands are the choices and the weights of Routes.
// In its equations, `t` stands for all the tokens' dimensions.
class RoutedBuilder {
 public:
  RoutedBuilder(ir::Builder& builder, const Operands& in)
      : builder_(builder), choices_(in[0]), weights_(in[1]), tokens_(ir::shapeOf(choices_)) {
    constexpr size_t kMostDimensions = 16;
    const Shape weights = ir::shapeOf(weights_);
    if (tokens_.empty() || tokens_.size() > kMostDimensions || weights.size() != tokens_.size() ||
        !std::equal(tokens_.begin(), tokens_.end() - 1, weights.begin()) ||
        isFloat(ir::dtypeOf(choices_)) || !isFloat(ir::dtypeOf(weights_))) {
      refuse(builder.scope(), ": routes need integer choices [tokens..., count] and float weights ",
             "[tokens..., experts], not ", describe(choices_), " and ", describe(weights_));
    }
    tokens_.pop_back();
    experts_ = weights.back();
    auto chooser = choices_.getDefiningOp<ir::TopKOp>();
    if (!chooser) return;
    if (const int64_t scored = ir::shapeOf(chooser.getScores()).back(); scored != experts_) {
      refuse(builder.scope(), ": the routes choose among ", scored, " experts, but weigh ",
             experts_);
    }
    if (!chooser->hasAttr(ir::kRouterAttr)) ir::markRouter(choices_, ir::RouterScores::Other);
  }

  int64_t experts() const { return experts_; }
  bool areRows(mlir::Value value) const { return ir::rankOf(value) == tokens_.size() + 2; }

  // These three refuse other shapes, and return the last size.
  int64_t widthOfTokens(mlir::Value x) const {
    return lastSize("x", x, tokens_, "tokens..., width");
  }
  int64_t widthOfRows(mlir::Value rows) const {
    Shape leading = tokens_;
    leading.insert(leading.begin(), experts_);
    return lastSize("the rows", rows, leading, "experts, tokens..., width");
  }
  int64_t widthAfter(const char* what, mlir::Value matrices, int64_t width) const {
    return lastSize(what, matrices, {experts_, width}, "experts, width, n");
  }

  mlir::Value dispatch(const char* equation, mlir::Value values) const {
    return ir::dispatch(builder_, spelled(equation), values, choices_, experts_);
  }
  mlir::Value combine(mlir::Value rows) const {
    return ir::combine(builder_, spelled("etd,tk->td"), rows, choices_);
  }
  mlir::Value multiply(const char* equation, mlir::Value rows, mlir::Value matrices) const {
    return ir::groupedDot(builder_, spelled(equation), rows, matrices, choices_);
  }
  mlir::Value weighted(mlir::Value rows) const {
    const ir::Term each = ir::Builder::plain(dispatch("te,tk->et", weights_));
    return builder_.apply(ir::Function::Mul, {ir::Builder::plain(rows), each}).value;
  }

 private:
  static std::string describe(mlir::Value value) {
    return concat(nameOf(ir::dtypeOf(value)), toString(ir::shapeOf(value)));
  }

  int64_t lastSize(const char* what, mlir::Value value, const Shape& leading,
                   const char* form) const {
    const Shape shape = ir::shapeOf(value);
    if (!shape.empty() && Shape(shape.begin(), shape.end() - 1) == leading) return shape.back();
    refuse(builder_.scope(), ": ", what, " must be [", form, "], with ", toString(leading),
           " before the last dimension, not ", toString(shape));
  }

  std::string spelled(std::string_view equation) const {
    constexpr int kFirstCapital = 26;
    const std::string tokens = ir::toLetters(ir::firstFactors(tokens_.size(), kFirstCapital));
    std::string text;
    for (const char letter : equation) text += letter == 't' ? tokens : std::string(1, letter);
    return text;
  }

  ir::Builder& builder_;
  mlir::Value choices_, weights_;
  Shape tokens_;
  int64_t experts_ = 0;
};

}  // namespace

Value Model::topK(const std::string& name, const Value& x, int64_t count) {
  return live(graph_).addOp(name, {x}, [&](ir::Builder& builder, const Operands& in) {
    return ir::topK(builder, in[0], count);
  });
}

Routes Model::route(const std::string& name, const Value& logits, int64_t count,
                    const RouterOptions& options) {
  const bool isSoftmax = options.scores == RouterOptions::Scores::Softmax;
  const Value scores = isSoftmax ? softmax(name + "/scores", logits)
                                 : apply(name + "/scores", Function::Sigmoid, logits);
  const auto choose = [&](ir::Builder& builder, const Operands& in) {
    const bool isBiased = options.choiceBias.has_value();
    const Shape shape = ir::shapeOf(in[0]);
    if (isBiased && (shape.empty() || ir::shapeOf(in[1]) != Shape{shape.back()})) {
      refuse(printable(name), ": for logits ", toString(shape), " the choiceBias must be ",
             "[experts], not ", toString(ir::shapeOf(in[1])));
    }
    const mlir::Value choices =
        ir::topK(builder, isBiased ? builder.elementwise(ir::Function::Add, in) : in[0], count);
    ir::markRouter(choices, isSoftmax && !isBiased ? ir::RouterScores::Probabilities
                                                   : ir::RouterScores::Other);
    return choices;
  };
  const Value choices =
      live(graph_).addOp(name, {scores, options.choiceBias.value_or(scores)}, choose);
  if (!options.normalize) return {choices, scores};
  const auto normalize = [](ir::Builder& builder, const Operands& in) {
    // Sigmoids may all be 0.
    constexpr double kLeastSum = 1e-20;
    const ir::Term all = ir::Builder::plain(in[0]);
    const mlir::Value isChosen = ir::chosenMask(builder, in[1], ir::shapeOf(in[0]).back());
    const ir::Real kept = ir::Real(builder, all).where(ir::Builder::plain(isChosen));
    return ir::Term(kept / (kept.sum({all.factors.back()}) + kLeastSum)).value;
  };
  return {choices, live(graph_).addOp(name + "/weights", {scores, choices}, normalize)};
}

Value Model::experts(const std::string& name, const Value& x, const Routes& routes,
                     const ExpertWeights& weights) {
  const auto make = [&](ir::Builder& builder, const Operands& in) {
    const RoutedBuilder routed(builder, in);
    const mlir::Value tokens = in[2], up = in[3], down = in[4], gate = in[5];
    const int64_t hidden = routed.widthAfter("up", up, routed.widthOfTokens(tokens));
    routed.widthAfter("down", down, hidden);
    if (ir::shapeOf(gate) != ir::shapeOf(up)) {
      refuse(printable(name), ": gate must have the shape of up, ", toString(ir::shapeOf(up)),
             ", not ", toString(ir::shapeOf(gate)));
    }
    const auto project = [&](const char* suffix, mlir::Value matrices) {
      return ir::Builder::name(routed.multiply("td,edf,tk->etf", tokens, matrices), name + suffix);
    };
    mlir::Value rows = builder.elementwise(detail::toInternal(weights.activation, name),
                                           {project(weights.gate ? "/gate" : "/up", gate)});
    if (weights.gate) rows = builder.elementwise(ir::Function::Mul, {rows, project("/up", up)});
    return routed.multiply("etf,efd,tk->td", routed.weighted(rows), down);
  };
  return live(graph_).addOp(name,
                            {routes.choices, routes.weights, x, weights.up, weights.down,
                             weights.gate.value_or(weights.up)},
                            make);
}

Value Model::dispatch(const std::string& name, const Value& x, const Routes& routes) {
  const auto make = [](ir::Builder& builder, const Operands& in) {
    const RoutedBuilder routed(builder, in);
    routed.widthOfTokens(in[2]);
    return routed.dispatch("td,tk->etd", in[2]);
  };
  return live(graph_).addOp(name, {routes.choices, routes.weights, x}, make);
}

Value Model::expertMatmul(const std::string& name, const Value& x, const Routes& routes,
                          const Value& weights, const std::optional<Value>& bias) {
  mlir::Value biases;  // As rows.
  const auto multiply = [&](ir::Builder& builder, const Operands& in) {
    const RoutedBuilder routed(builder, in);
    const bool areRows = routed.areRows(in[2]);
    const int64_t width = areRows ? routed.widthOfRows(in[2]) : routed.widthOfTokens(in[2]);
    const Shape ofBias = {routed.experts(), routed.widthAfter("the weights", in[3], width)};
    if (bias && ir::shapeOf(in[4]) != ofBias) {
      refuse(printable(name), ": the bias must be ", toString(ofBias), ", not ",
             toString(ir::shapeOf(in[4])));
    }
    if (bias) biases = routed.dispatch("ef,tk->etf", in[4]);
    return routed.multiply(areRows ? "etd,edf,tk->etf" : "td,edf,tk->etf", in[2], in[3]);
  };
  const auto addBias = [&](ir::Builder& builder, const Operands& in) {
    return bias ? builder.elementwise(ir::Function::Add, {in[0], biases}) : in[0];
  };
  return live(graph_).addOp(name,
                            {routes.choices, routes.weights, x, weights, bias.value_or(weights)},
                            multiply, addBias);
}

Value Model::combine(const std::string& name, const Value& rows, const Routes& routes) {
  const auto make = [](ir::Builder& builder, const Operands& in) {
    const RoutedBuilder routed(builder, in);
    routed.widthOfRows(in[2]);
    return routed.combine(routed.weighted(in[2]));
  };
  return live(graph_).addOp(name, {routes.choices, routes.weights, rows}, make);
}

}  // namespace partita::v1
