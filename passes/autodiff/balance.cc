#include "passes/autodiff/balance.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/analysis/dimension_classes.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/pieces.h"
#include "ir/dialect/types.h"
#include "passes/partition/layouts.h"

namespace partita::passes::train {
namespace {

using ir::Combiner;
using ir::Factors;
using ir::Function;
using ir::Real;
using ir::Term;

constexpr const char* kLossScope = "router_loss";
constexpr const char* kLoadScope = "expert_load";

int64_t expertsOf(const ir::Router& router) {
  const ir::FactorRule rule = ir::plainRule(router.op);
  return rule.sizeOf(rule.onlyInOperand(0));
}

// It lies as the labels' rows do, so that a rank is fed only its own.
ir::InputOp addRealRows(mlir::ModuleOp graph, const ir::DimensionClasses& classes) {
  ir::InputOp labels = firstLabelsOf(graph);
  Shape shape;
  for (const int rows : classes.batch()) shape.push_back(classes.sizeOf(rows));
  auto input = StepBuilder(graph, kLoadScope)
                   .input(training::kRealRows, shape, DType::Bool, 1)
                   .getDefiningOp<ir::InputOp>();
  input.setShape(labels.getShape().take_front());
  Layout layout = restingLayoutOf(labels);
  layout.dims.resize(shape.size());
  ir::setHeldLayout(input, layout);
  return input;
}

// An input that is 0 at padding.
struct PaddingMark {
  ir::InputOp input;
  std::vector<int> classes;  // Of its dimensions.
};

std::vector<PaddingMark> findPaddingMarks(mlir::ModuleOp graph, const ir::DimensionClasses& classes,
                                          bool mayPad) {
  std::vector<PaddingMark> marks;
  ir::InputOp mask = findInput(graph, training::kAttentionMask);
  if (mask && !mask->use_empty()) marks.push_back({mask, classes.ofValue(mask)});
  if (!mayPad) return marks;
  ir::InputOp rows = findInput(graph, training::kRealRows);
  marks.push_back(rows ? PaddingMark{rows, classes.ofValue(rows)}
                       : PaddingMark{addRealRows(graph, classes), classes.batch()});
  return marks;
}

// In the router's factors, if its tokens have all the mark's dimensions. Those of size 1 get new
// factors, from `unused` on.
std::optional<Term> onTokensOf(const ir::Router& router, PaddingMark mark,
                               const std::vector<int>& ofFactors, int& unused) {
  const ir::FactorMap map = ir::factorMapOf(router.op);
  const Factors tokens = ir::common(map.result, map.operands[0]);
  Term term{mark.input, {}};
  const Shape shape = ir::shapeOf(term.value);
  const std::vector<int> ofTokens = ir::pick(ofFactors, tokens);
  for (auto [dimensionClass, size] : llvm::zip(mark.classes, shape)) {
    const auto found = llvm::find(ofTokens, dimensionClass);
    if (found == ofTokens.end() && size > 1) return std::nullopt;
    term.factors.push_back(found == ofTokens.end() ? unused++ : tokens[found - ofTokens.begin()]);
  }
  if (ir::joined({}, term.factors) != term.factors) return std::nullopt;
  return term;
}

void putInChunk(llvm::ArrayRef<mlir::Operation*> ops, std::optional<int64_t> chunk) {
  for (mlir::Operation* op : ops) {
    if (chunk && op->getNumOperands() > 0) ir::setChunk(op, *chunk);
  }
}

Real totalOf(StepBuilder& builder, const Term& term) {
  return Real(builder, term).sum(term.factors);
}

Real atLeastOne(const Real& value) { return value.apply(Function::Max, value.constant(1)); }

}  // namespace

double routerLossWeightOf(mlir::ModuleOp graph) {
  const std::vector<ir::Router> routers = ir::routersOf(graph);
  if (routers.empty()) return 0;
  const ir::Router& first = routers.front();
  const double weight = first.lossWeight;
  for (const ir::Router& router : routers) {
    const std::string name = printable(ir::nameOf(router.op));
    if (router.lossWeight != weight || !std::isfinite(weight) || weight < 0) {
      refuse("the router ", name, " weighs the balancing loss by ", router.lossWeight,
             ", but all need one weight, from 0; give --router-loss");
    }
    if (weight == 0) continue;
    if (router.scores == ir::RouterScores::Other) {
      refuse("--router-loss ", weight, ": transformers' balancing loss is for routers that choose ",
             "by a softmax, and ", name, " does not; give --router-loss 0");
    }
    if (expertsOf(router) != expertsOf(first)) {
      refuse("--router-loss ", weight, ": the balancing loss pools all layers' experts, but ", name,
             " has ", expertsOf(router), " and ", printable(ir::nameOf(first.op)), " has ",
             expertsOf(first), "; give --router-loss 0");
    }
  }
  return weight;
}

void weighRouters(mlir::ModuleOp graph, std::optional<double> weight) {
  const std::vector<ir::Router> routers = ir::routersOf(graph);
  if (routers.empty() && weight.value_or(0) != 0) {
    refuse("--router-loss ", *weight, ": the model has no routers to balance; leave it out");
  }
  for (ir::Router router : routers) {
    ir::markRouter(router.op, router.scores, weight.value_or(router.lossWeight));
  }
  routerLossWeightOf(graph);
}

Balance::Balance(mlir::ModuleOp graph, const ProgramTraining& facts, bool loops)
    : graph_(graph), facts_(facts), weight_(routerLossWeightOf(graph)) {
  const std::vector<ir::Router> routers = ir::routersOf(graph);
  if (routers.empty()) return;
  const ir::DimensionClasses classes(graph);
  const std::vector<PaddingMark> marks = findPaddingMarks(graph, classes, facts.mayPad);
  for (const PaddingMark& mark : marks) {
    mlir::Operation* first = routers.front().op;
    if (first->isBeforeInBlock(mark.input)) mark.input->moveBefore(first);
  }
  for (const ir::Router& router : routers) {
    const std::vector<int> ofFactors = classes.ofFactors(router.op);
    int unused = static_cast<int>(ofFactors.size());
    std::vector<Term> terms;
    for (const PaddingMark& mark : marks) {
      if (const std::optional<Term> term = onTokensOf(router, mark, ofFactors, unused)) {
        terms.push_back(*term);
      } else if (weight_ != 0) {
        refuse("--router-loss ", weight_, ": the loss leaves out padding, but the input ",
               ir::nameOf(mark.input), " does not have the dimensions of the tokens that ",
               printable(ir::nameOf(router.op)), " routes; give --router-loss 0");
      }
    }
    layers_.push_back(countTokens(router, terms, loops));
  }
}

Balance::Layer Balance::countTokens(const ir::Router& router, const std::vector<Term>& marks,
                                    bool loops) {
  mlir::Operation* op = router.op;
  const ir::FactorRule rule = ir::plainRule(op);
  const Factors experts = rule.onlyInOperand(0);
  StepBuilder builder(graph_, ir::nameOf(op));
  builder.splitAs(ir::strategyOf(op).value_or(ir::Strategy()));
  const auto overRealTokens = [&](const Term& term) {
    Real kept(builder, term);
    for (const Term& mark : marks) kept = kept.where(builder.cast(mark, DType::Bool));
    return builder
        .create<ir::ReduceOp>({kept},
                              {.result = experts, .attributes = {builder.attribute(Combiner::Sum)}})
        .value;
  };
  Layer layer{ir::chunkOf(op)};
  const std::vector<mlir::Operation*> made = builder.opsMadeBy([&] {
    const Term choices{op->getResult(0), rule.result};
    layer.counts = overRealTokens(
        builder.apply(Function::Equal, {choices, builder.positions(experts, rule.sizes)}));
    layer.stepCounts = loops ? builder.accumulate(layer.counts) : layer.counts;
    if (weight_ == 0) return;
    Term scores = ir::termsOf(op).front();
    if (router.scores == ir::RouterScores::Logits) {
      scores = builder.create<ir::SoftmaxOp>({scores}, {.result = scores.factors, .axes = experts});
    }
    layer.probabilities = overRealTokens(scores);
  });
  putInChunk(made, layer.chunk);
  for (mlir::Operation* each : llvm::reverse(made)) {
    each->moveAfter(op);
    ir::inheritOrigin(each, op);
  }
  return layer;
}

// A chunk's layers share one collective, and it hands on a running sum.
mlir::Value Balance::pool(mlir::Value Layer::* member) {
  // Those without a chunk come last, and are computed where the loss is.
  constexpr int64_t kNoChunk = INT64_MAX;
  std::map<int64_t, std::vector<mlir::Value>> byChunk;
  for (const Layer& layer : layers_)
    byChunk[layer.chunk.value_or(kNoChunk)].push_back(layer.*member);
  StepBuilder builder(graph_, kLossScope);
  const Layout whole = Layout::whole(ir::rankOf(layers_.front().*member));
  mlir::Value total;
  for (const auto& entry : byChunk) {
    const auto add = [&] {
      const mlir::Value sum = sumOf(builder, entry.second, whole);
      total = total ? builder.elementwise(Function::Add, {total, sum}) : sum;
    };
    putInChunk(builder.opsMadeBy(add),
               entry.first == kNoChunk ? std::nullopt : std::optional(entry.first));
  }
  return total;
}

// The update divides by the step's labels, so a microbatch's loss is multiplied by a share of them.
// That is its share of the real rows: all weigh the same in a full batch, however many labels are
// ignored, and one that is all padding weighs nothing. A model's own loss has no `count`.
Real Balance::labelsOfMicrobatch(StepBuilder& builder, mlir::Value count) {
  if (!count) return {builder, builder.real(1 / static_cast<double>(facts_.microbatches))};
  if (facts_.microbatches == 1 || facts_.classes == 0) return {builder, {count, {}}};
  labelsInRow_ = builder.scalarInput("partita.labels_in_row").value;
  return Real(builder, {countRealRows(builder, graph_), {}}) * Real(builder, {labelsInRow_, {}});
}

// With all layers' tokens taken together, it is the number of experts times the sum, over them, of
// an expert's choices for each token and its mean probability.
mlir::Value Balance::buildLoss(mlir::Value count) {
  if (weight_ == 0) return nullptr;
  const Term counts = ir::Builder::plain(pool(&Layer::counts));
  const Term probabilities = ir::Builder::plain(pool(&Layer::probabilities));
  const auto experts = static_cast<double>(elementCount(ir::shapeOf(counts.value)));
  StepBuilder builder(graph_, kLossScope);
  // A token's probabilities sum to 1.
  const Real tokens = atLeastOne(totalOf(builder, probabilities));
  ir::detach(Term(tokens).value.getDefiningOp());
  const Real sum = totalOf(builder, Real(builder, counts) * Real(builder, probabilities));
  const Real mean = sum / (tokens * tokens);
  StepBuilder ofLabels(graph_, kLossScope);
  const Term labels = labelsOfMicrobatch(ofLabels, count);
  const mlir::Value loss = Term(mean * (Real(builder, labels) * (experts * weight_))).value;
  const int64_t last = ir::pipelineOf(graph_).chunks() - 1;
  if (last > 0) ir::setChunk(loss.getDefiningOp(), last);
  return loss;
}

void Balance::weighMicrobatches() {
  if (!labelsInRow_) return;
  const auto isEarlier = [](mlir::Operation* a, mlir::Operation* b) {
    return a->isBeforeInBlock(b);
  };
  mlir::Operation* first = *llvm::min_element(labelsInRow_.getUsers(), isEarlier);
  StepBuilder builder(graph_, kLossScope);
  const auto divide = [&] {
    const Real labels(builder, {countStepLabels(builder, graph_, facts_), {}});
    const Real rows(builder, {countRealRows(builder, graph_), {}});
    labelsInRow_.replaceAllUsesWith(Term(labels / atLeastOne(rows)).value);
  };
  for (mlir::Operation* op : builder.opsMadeBy(divide)) op->moveBefore(first);
  labelsInRow_.getDefiningOp()->erase();
}

void Balance::sumCounts(Finishes& finishes) {
  if (layers_.empty()) return;
  const llvm::DenseMap<mlir::Operation*, ir::Piece> pieces = ir::findPieces(graph_);
  StepBuilder builder(graph_, kLoadScope);
  for (Layer& layer : layers_) {
    layer.stage = pieces.lookup(layer.stepCounts.getDefiningOp()).stageIn(ir::pipelineOf(graph_));
  }
  for (int64_t stage = 0; stage < finishes.stages(); ++stage) {
    for (Layer& layer : layers_) {
      if (layer.stage != stage) continue;
      finishes.enter(stage);
      const Layout whole = Layout::whole(ir::rankOf(layer.stepCounts));
      layer.stepCounts = sumOf(builder, {layer.stepCounts}, whole);
    }
  }
}

void Balance::outputLoad(Finishes& finishes) {
  if (layers_.empty()) return;
  StepBuilder builder(graph_, kLoadScope);
  // Stages can only add, so each has an entry of its own.
  ByStage entries;
  for (int64_t stage = 0; stage < finishes.stages(); ++stage) {
    finishes.enter(stage);
    Real worst(builder, builder.real(0));
    for (const Layer& layer : layers_) {
      if (layer.stage != stage) continue;
      const Term counts = ir::Builder::plain(layer.stepCounts);
      const Real busiest(builder, builder.reduce(Combiner::Max, counts, counts.factors));
      const Real scaled = busiest * static_cast<double>(elementCount(ir::shapeOf(counts.value)));
      worst = worst.apply(Function::Max, scaled / atLeastOne(totalOf(builder, counts)));
    }
    const Term stages = builder.positions({0}, {finishes.stages()});
    entries[stage] =
        Term(worst.where(builder.apply(Function::Equal, {stages, builder.integer(stage)}))).value;
  }
  for (const auto& [stage, all] : finishes.sum(entries, Layout::whole(1), kLoadScope)) {
    finishes.enter(stage);
    builder.output(training::kExpertLoad, builder.reduce(Combiner::Max, all, {0}), DType::F32);
  }
}

}  // namespace partita::passes::train
