#include <cmath>

#include "base/support/error.h"
#include "ir/dialect/functions.h"
#include "ir/dialect/types.h"
#include "ir/dialect/windows.h"
#include "tests/support/random_graphs.h"

namespace partita::testing {
namespace {

using ir::Combiner;
using ir::Function;

constexpr std::array kFloats = {DType::F32, DType::BF16, DType::F16};
constexpr std::array kNumbers = {DType::F32, DType::BF16, DType::F16, DType::I32, DType::I64};
constexpr std::array kTypes = {DType::F32, DType::BF16, DType::F16,
                               DType::I32, DType::I64,  DType::Bool};

// What an operand is drawn from.
struct Domain {
  double low = -3;
  double high = 3;
  int steps = 997;  // Few steps make ties.
  bool hasEitherSign = false;
  bool hasSpecials = false;  // Infinities and NaN.
  bool ascends = false;      // Along the last dimension; for integers.
};
constexpr Domain kCoarse{.steps = 12};

struct Operand {
  DType type = DType::F32;
  Domain domain;
  std::vector<int64_t> entries;  // In place of a draw.
};

struct Recipe {
  std::string equation;
  Shape evenSizes;  // By letter.
  Shape unevenSizes;
  std::vector<Operand> operands;
  DType result = DType::F32;
  std::optional<std::string> axes;
  std::vector<llvm::StringRef> flags;
  std::map<llvm::StringRef, int64_t> integers;
  std::map<llvm::StringRef, double> reals;
  std::optional<Function> function;
  std::optional<Combiner> combiner;
  std::vector<WindowAxis> windows;
  std::optional<ir::Convolved> gives;
  std::optional<ir::Pooling> pooling;
  std::optional<llvm::StringRef> cell;
};

ir::Tensor draw(const Operand& operand, const Shape& shape, std::mt19937& random) {
  if (operand.type == DType::Bool) return randomTensor(DType::Bool, shape, random);
  if (!operand.entries.empty()) return ir::Tensor::ofIntegers(operand.type, shape, operand.entries);
  const Domain& domain = operand.domain;
  ir::Tensor tensor = ir::Tensor::zeros(operand.type, shape);
  for (int64_t at = 0; at < tensor.size(); ++at) {
    const auto step = static_cast<double>(random() % (domain.steps + 1));
    double value = domain.low + (domain.high - domain.low) * step / domain.steps;
    if (domain.hasSpecials && at % 4 < 2) value = at % 4 == 0 ? HUGE_VAL : std::nan("");
    if (domain.hasEitherSign && random() % 2 == 0) value = -value;
    tensor.setReal(at, isFloat(operand.type) ? value : std::round(value));
  }
  for (auto row = tensor.values.begin(); domain.ascends && row != tensor.values.end();
       row += shape.back()) {
    std::sort(row, row + shape.back(),
              [](ir::Scalar a, ir::Scalar b) { return a.integer < b.integer; });
  }
  return tensor;
}

ir::TermBuilder::OpSpec specOf(const Recipe& recipe, const Shape& sizes, ir::Builder& builder) {
  const ir::FactorMap map = *ir::FactorMap::parse(recipe.equation);
  ir::TermBuilder::OpSpec spec{.type = recipe.result, .result = map.result};
  for (const ir::Factors& side : map.sideResults) spec.sideResults.push_back({recipe.result, side});
  for (int factor : spec.result) spec.newSizes[factor] = sizes.at(factor);
  if (recipe.axes) spec.axes = ir::parseLetters(*recipe.axes);
  for (const llvm::StringRef flag : recipe.flags) builder.addFlag(spec, flag, true);
  for (auto [key, value] : recipe.integers)
    spec.attributes.push_back(builder.attribute(key, value));
  for (auto [key, value] : recipe.reals) spec.attributes.push_back(builder.attribute(key, value));
  if (recipe.cell) {
    spec.attributes.emplace_back("cell", mlir::StringAttr::get(builder.context(), *recipe.cell));
  }
  if (recipe.function) spec.attributes.push_back(builder.attribute(*recipe.function));
  if (recipe.combiner) spec.attributes.push_back(builder.attribute(*recipe.combiner));
  mlir::MLIRContext* context = builder.context();
  if (recipe.gives)
    spec.attributes.emplace_back("gives", ir::ConvolvedAttr::get(context, *recipe.gives));
  if (recipe.pooling) {
    spec.attributes.emplace_back("pooling", ir::PoolingAttr::get(context, *recipe.pooling));
  }
  if (!recipe.windows.empty())
    spec.attributes.append(ir::windowAttributes(context, recipe.windows));
  return spec;
}

template <class Op>
ir::NamedTensors build(const std::string& name, const Recipe& recipe, const Shape& sizes,
                       ir::Builder& builder) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 random(seed);
  const ir::FactorMap map = *ir::FactorMap::parse(recipe.equation);
  ir::NamedTensors inputs;
  std::vector<ir::Term> terms;
  builder.setScope(name);
  for (auto [operand, factors] : llvm::zip(recipe.operands, map.operands)) {
    const std::string label = concat(name, "_", terms.size());
    const Shape shape = ir::pick(sizes, factors);
    mlir::Value input = builder.input(label, shape, operand.type);
    input.setType(ir::tensorType(builder.context(), operand.type, shape));
    inputs[label] = draw(operand, shape, random);
    terms.push_back({input, factors});
  }
  const mlir::Value first = builder.create<Op>(terms, specOf(recipe, sizes, builder)).value;
  for (const auto& [at, result] : llvm::enumerate(first.getDefiningOp()->getResults())) {
    builder.output(at == 0 ? name : concat(name, "_result", at), result, recipe.result);
  }
  return inputs;
}

using Samples = std::vector<OpSample>;

template <class Op>
void add(Samples& samples, const std::string& kind, DType type, const Recipe& recipe) {
  for (const bool isEven : {true, false}) {
    const std::string name = concat(kind, "_", nameOf(type), isEven ? "_even" : "_uneven");
    auto append = [name, recipe, isEven](ir::Builder& builder) {
      return build<Op>(name, recipe, isEven ? recipe.evenSizes : recipe.unevenSizes, builder);
    };
    samples.push_back({name, type, isEven, std::move(append)});
  }
}

std::array<Domain, 2> domainsOf(Function function, DType type) {
  switch (function) {
    case Function::Log:
    case Function::Log1p:
    case Function::Log2:
    case Function::Log10:
    case Function::LogGamma:
    case Function::Sqrt:
    case Function::Rsqrt:
      return {{{0.25, 4}}};
    case Function::Asin:
    case Function::Acos:
    case Function::Atanh:
    case Function::Tan:
      return {{{-0.9, 0.9}}};
    case Function::Binade:
      return {{{2.1, 3.9}}};
    case Function::Acosh:
      return {{{1.1, 4}}};
    case Function::IsNan:
    case Function::IsInf:
      return {{{.hasEitherSign = true, .hasSpecials = true}}};
    case Function::Pow:
      return {{{isFloat(type) ? 0.25 : -3, 3}, {isFloat(type) ? -2.0 : 0, 3}}};
    case Function::Atan2:
    case Function::CopySign:
      return {{{.low = 0.25, .high = 3, .hasEitherSign = true},
               {.low = 0.25, .high = 3, .hasEitherSign = true}}};
    case Function::Div:
    case Function::Mod:
    case Function::Rem:
      return {{{-9, 9}, {.low = 1, .hasEitherSign = true}}};
    case Function::Sign:
    case Function::Floor:
    case Function::Ceil:
    case Function::Round:
      return {kCoarse};
    default:
      return ir::meaningOf(function).isPredicate ? std::array{kCoarse, kCoarse}
                                                 : std::array<Domain, 2>{};
  }
}

void addFunction(Samples& samples, Function function, DType type) {
  const ir::FunctionMeaning meaning = ir::meaningOf(function);
  const bool isAccepted = isFloat(type)         ? meaning.onReals != nullptr
                          : type == DType::Bool ? meaning.onBooleans != nullptr
                                                : meaning.onIntegers != nullptr;
  if (!isAccepted) return;
  const std::string kind = stringifyEnum(function).str();
  const std::array<Domain, 2> domains = domainsOf(function, type);
  Recipe recipe{"ab->ab", {2, 8}, {3, 5}, {{type, domains[0]}}, type};
  recipe.function = function;
  if (meaning.isPredicate) recipe.result = DType::Bool;
  if (function == Function::Cast) {
    recipe.operands = {{type, kCoarse}};
    for (DType target : kTypes) {
      recipe.result = target;
      if (target == type) continue;
      add<ir::ElementwiseOp>(samples, concat(nameOf(target), "_from"), type, recipe);
    }
    return;
  }
  if (function == Function::Copy) {
    recipe.equation = "ab->bca";
    recipe.evenSizes.push_back(4);
    recipe.unevenSizes.push_back(2);
  } else if (function == Function::Select) {
    recipe.equation = "ab,ba,b->ab";
    recipe.operands = {{DType::Bool}, {type}, {type}};
  } else if (meaning.arity == 2) {
    recipe.equation = "ab,b->ab";
    recipe.operands.push_back({type, domains[1]});
  }
  add<ir::ElementwiseOp>(samples, kind, type, recipe);
}

void addReductions(Samples& samples, DType type) {
  for (uint32_t index = 0; index <= ir::getMaxEnumValForCombiner(); ++index) {
    const auto combiner = static_cast<Combiner>(index);
    if (type == DType::Bool && combiner != Combiner::Max && combiner != Combiner::Min) continue;
    const std::string kind = "reduce_" + stringifyEnum(combiner).str();
    // With one sign, a wrong identity from an empty slice shows.
    const Domain domain = combiner == Combiner::Product ? Domain{0.5, 1.7, 997, true}
                          : combiner == Combiner::Max   ? Domain{-9, -1}
                                                        : Domain{1, 9};
    Recipe recipe{"ab->a", {4, 4}, {7, 3}, {{type, domain}}, type};
    recipe.combiner = combiner;
    add<ir::ReduceOp>(samples, kind, type, recipe);
    recipe.equation = "cba->b";
    recipe.evenSizes = {2, 8, 2};
    recipe.unevenSizes = {3, 5, 2};
    add<ir::ReduceOp>(samples, kind + "_apart", type, recipe);
  }
  const Recipe largest{"ab->a", {4, 8}, {3, 7}, {{type, {.steps = 3}}}, DType::I64};
  add<ir::ArgMaxOp>(samples, "argmax", type, largest);
  Recipe smallest{"cba->b", {2, 4, 4}, {3, 5, 2}, largest.operands, DType::I64};
  smallest.flags = {"smallest", "last"};
  add<ir::ArgMaxOp>(samples, "argmin_last", type, smallest);
}

void addMoves(Samples& samples, DType type) {
  add<ir::GatherOp>(samples, "gather", type,
                    {"ab,c->cb", {8, 4, 6}, {7, 3, 5}, {{type}, {DType::I64, {0, 6}}}, type});
  Recipe batched{"cab,ad->da", {2, 2, 4, 4}, {3, 2, 3, 5}, {{type}, {DType::I32, {-6, 5}}}, type};
  batched.flags = {"wrap"};
  add<ir::GatherOp>(samples, "gather_wrapped", type, batched);
  add<ir::ReshapeOp>(samples, "reshape", type,
                     {"abc->dae", {4, 2, 6, 3, 4}, {5, 2, 3, 3, 2}, {{type}}, type});
  Recipe slice{"ab->ac", {4, 8, 4}, {3, 7, 3}, {{type}}, type};
  slice.integers = {{"start", 3}, {"step", 1}};
  add<ir::SliceOp>(samples, "slice", type, slice);
  slice.equation = "ba->ca";
  slice.integers = {{"start", 6}, {"step", -2}};
  add<ir::SliceOp>(samples, "slice_backwards", type, slice);
  add<ir::ConcatOp>(
      samples, "concat", type,
      {"ab,ca,ad->ae", {4, 2, 4, 2, 8}, {5, 3, 1, 3, 7}, {{type}, {type}, {type}}, type});
}

void addSums(Samples& samples, DType type) {
  add<ir::DotOp>(samples, "dot", type, {"ab,bc->ac", {4, 8, 6}, {3, 7, 5}, {{type}, {type}}, type});
  add<ir::DotOp>(samples, "dot_permuted", type,
                 {"cabd,deac->eab", {2, 4, 2, 4, 2}, {3, 2, 3, 2, 5}, {{type}, {type}}, type});
  add<ir::DotOp>(samples, "dot_to_scalar", type, {"a,a->", {8}, {3}, {{type}, {type}}, type});
  add<ir::CumSumOp>(samples, "cumsum", type, {"ab->ab", {4, 8}, {3, 7}, {{type}}, type, "b"});
  add<ir::CumSumOp>(samples, "cumsum_apart", type,
                    {"cba->abc", {2, 4, 2}, {3, 5, 2}, {{type}}, type, "ac"});
}

void addNormalizers(Samples& samples, DType type) {
  add<ir::SoftmaxOp>(samples, "softmax", type, {"ab->ab", {4, 8}, {3, 5}, {{type}}, type, "b"});
  add<ir::SoftmaxOp>(samples, "log_softmax", type,
                     {"abc->cab", {2, 4, 2}, {3, 5, 2}, {{type}}, type, "ac", {"log"}});
  Recipe layer{"ab,b,b->ab", {4, 8}, {3, 5}, {{type}, {type}, {type}}, type, "b", {"centered"}};
  layer.reals = {{"epsilon", 1e-5}};
  add<ir::NormOp>(samples, "layer_norm", type, layer);
  Recipe rms{"abc,ca->bac", {2, 4, 2}, {3, 5, 2}, {{type}, {type}}, type, "ac"};
  rms.reals = {{"epsilon", 0.25}};
  add<ir::NormOp>(samples, "rms_norm", type, rms);
}

void addAttention(Samples& samples, DType type) {
  // a: batch; b: heads; c: queries; d: keys; e: key width; f: value width; g: groups.
  Recipe recipe{"acbe,adbe,adbf->acbf", {2, 2, 4, 4, 8, 8}, {2, 3, 5, 3, 3, 2}, {}, type, "c"};
  recipe.operands = {{type}, {type}, {type}};
  recipe.reals = {{"scale", 0.25}};
  add<ir::AttentionOp>(samples, "attention", type, recipe);

  Recipe masked = recipe;
  masked.equation = "abce,abde,abdf,acd->abcf";
  masked.operands.push_back({DType::Bool});
  add<ir::AttentionOp>(samples, "attention_masked", type, masked);
  masked.equation = "abce,abed,abdf,bcd->acbf";
  masked.operands.back() = {type};
  add<ir::AttentionOp>(samples, "attention_biased", type, masked);

  masked.reals["soft_cap"] = 1.5;
  add<ir::AttentionOp>(samples, "attention_capped", type, masked);
  masked.equation = "abce,abde,abdf,acd,b->abcf";
  masked.operands.back() = {DType::Bool};
  masked.operands.push_back({type});
  add<ir::AttentionOp>(samples, "attention_sinks", type, masked);

  const Operand documents{DType::I32, {.low = 0, .high = 1, .steps = 1, .ascends = true}};
  Recipe packed = recipe;
  packed.equation = "acbe,adbe,adbf,ad,ac,ad,abc->acbf";
  packed.operands = {{type}, {type}, {type}, {DType::Bool}, documents, documents, {DType::I64}};
  packed.flags = {"packed", "seeded"};
  packed.reals["dropout"] = 0.25;
  packed.integers = {{"stream", 1}};
  add<ir::AttentionOp>(samples, "attention_packed_dropping", type, packed);

  Recipe gradient = recipe;
  gradient.equation = "acbe,adbe,adbf,acbf,abc,acbf->acbe,adbe,abdf";
  gradient.operands = {{type}, {type}, {type}, {type}, {DType::F32}, {type}};
  add<ir::AttentionGradientOp>(samples, "attention_gradient", type, gradient);
  samples.back().standsAlone = samples.end()[-2].standsAlone = false;

  recipe.equation = "acbge,adbe,adbf->acbgf";
  recipe.evenSizes = {2, 2, 4, 4, 8, 8, 2};
  recipe.unevenSizes = {1, 2, 5, 5, 3, 3, 3};
  recipe.flags = {"causal"};
  add<ir::AttentionOp>(samples, "attention_causal_grouped", type, recipe);
  recipe.equation = "abe,cde,cdf->abf";
  recipe.axes = "ab";
  recipe.evenSizes = {2, 4, 4, 2, 4, 4};
  recipe.unevenSizes = {3, 3, 3, 3, 2, 3};
  recipe.integers = {{"window", 3}};
  add<ir::AttentionOp>(samples, "attention_window", type, recipe);
}

void addPagedAttention(Samples& samples, DType type) {
  // a: tokens; b: heads; c: groups; d, e: widths; f: pages; g: a page's tokens; h, i: the tables.
  Recipe recipe{"abcd,abd,abe,fbgd,fbge,h,i->abce",
                {5, 2, 2, 8, 8, 3, 16, 8, 3},
                {5, 3, 3, 3, 3, 3, 16, 8, 3},
                std::vector<Operand>(5, {type}),
                type,
                "a"};
  // A prompt that crosses into its second page, and a single token.
  recipe.operands.push_back({.type = DType::I32, .entries = {0, 4, 15, 0, 4, 1, 3, 2}});
  recipe.operands.push_back({.type = DType::I32, .entries = {2, 0, 1}});
  recipe.reals = {{"scale", 0.25}};
  add<ir::PagedAttentionOp>(samples, "paged", type, recipe);
  recipe.equation = "cbad,dab,bae,fgbd,bfge,h,i->cabe";
  recipe.integers = {{"window", 3}};
  add<ir::PagedAttentionOp>(samples, "paged_window", type, recipe);
  recipe.equation = "abcd,abd,abe,fbgd,fbge,h,i,cb->abce";
  recipe.operands.push_back({type});
  recipe.reals["soft_cap"] = 1.5;
  add<ir::PagedAttentionOp>(samples, "paged_capped_sinks", type, recipe);
}

void addRouting(Samples& samples, DType type) {
  add<ir::TopKOp>(samples, "top_k", type,
                  {"ba->ca", {4, 8, 2}, {3, 7, 3}, {{type, kCoarse}}, DType::I64});
  // a: experts; b: tokens; c: slots; d, e: widths. Some tokens name an expert twice, and none
  // names the last.
  const Operand choices{DType::I64, {0, 2}};
  const auto routed = [&](const std::string& equation, size_t floats) {
    Recipe recipe{
        equation, {4, 4, 2, 4, 2}, {5, 3, 3, 2, 3}, std::vector<Operand>(floats, {type}), type,
        "a"};
    recipe.operands.push_back(choices);
    return recipe;
  };
  add<ir::DispatchOp>(samples, "dispatch_tokens", type, routed("bd,bc->abd", 1));
  add<ir::DispatchOp>(samples, "dispatch_experts", type, routed("da,cb->bda", 1));
  add<ir::DispatchOp>(samples, "dispatch_pairs", type, routed("ba,bc->ab", 1));
  add<ir::CombineOp>(samples, "combine_tokens", type, routed("abd,bc->bd", 1));
  add<ir::CombineOp>(samples, "combine_experts", type, routed("bad,bc->da", 1));
  add<ir::GroupedDotOp>(samples, "grouped_up", type, routed("bd,aed,bc->abe", 2));
  add<ir::GroupedDotOp>(samples, "grouped_down", type, routed("abd,dae,bc->be", 2));
  Recipe ofWeights = routed("abd,be,bc->aed", 2);
  ofWeights.flags = {"gives_weights"};
  add<ir::GroupedDotOp>(samples, "grouped_weights", type, ofWeights);
}

void addSortsAndScatters(Samples& samples, DType type) {
  Recipe sort{"ba->ca", {4, 8, 8}, {3, 7, 5}, {{type, kCoarse}}, DType::I64};
  sort.flags = {"smallest"};
  add<ir::TopKOp>(samples, "sort", type, sort);
  // Every entry gets an update: an infinite identity would have no finite difference.
  Recipe scatter{"cb,c->ab",
                 {4, 4, 6},
                 {3, 3, 6},
                 {{type}, {.type = DType::I64, .entries = {1, 0, 2, -1, 1, 1}}},
                 type};
  scatter.flags = {"wrap"};
  for (const Combiner combiner : {Combiner::Sum, Combiner::Max, Combiner::Min, Combiner::Product}) {
    if (isFloat(type) && combiner == Combiner::Sum) continue;
    scatter.combiner = combiner;
    add<ir::ScatterOp>(samples, concat("scatter_", stringifyEnum(combiner).str()), type, scatter);
  }
}

// a: sequences; b: steps; c: gates; d: the hidden size; e: the state.
void addRecurrent(Samples& samples, DType type) {
  const Operand small{type, {-1, 1}};
  const auto layer = [&](llvm::StringRef cell, const std::string& equation, int64_t gates,
                         int64_t states, size_t operands) {
    Recipe recipe{equation,
                  {4, 2, 2 * gates, 2, 2 * states},
                  {3, 3, 3 * gates, 3, 3 * states},
                  std::vector<Operand>(operands, small),
                  type,
                  "b"};
    recipe.cell = cell;
    return recipe;
  };
  add<ir::RecurrentOp>(samples, "recurrent_tanh", type, layer("tanh", "bac,dc,e->bae", 1, 1, 3));
  add<ir::RecurrentOp>(samples, "recurrent_gru", type, layer("gru", "bac,cd,ae,c->abe", 3, 1, 4));
  Recipe lstm = layer("lstm", "abc,cd,ae->abe", 4, 2, 3);
  lstm.flags = {"reverse"};
  add<ir::RecurrentOp>(samples, "recurrent_lstm", type, lstm);
  add<ir::RecurrentGradientOp>(samples, "recurrent_gradient", type,
                               layer("lstm", "abc,cd,abe,abd->abc,ae", 4, 2, 4));
  samples.back().standsAlone = samples.end()[-2].standsAlone = false;
}

void addWindows(Samples& samples, DType type) {
  // The batch, groups, channels and filters; then the input's, the output's and the kernel's space.
  Recipe convolution{
      "", {2, 2, 2, 2, 4, 2, 2}, {3, 1, 3, 3, 4, 2, 2}, {{type, {-1, 1}}, {type, {-1, 1}}}, type};
  convolution.windows = {
      {.input = 4, .output = 2, .taps = 2, .stride = 2, .dilation = 2, .pad = 1}};
  for (const auto& [gives, equation] : {std::pair(ir::Convolved::Output, "abce,bdcg->afbd"),
                                        std::pair(ir::Convolved::Input, "afbd,bdgc->abce"),
                                        std::pair(ir::Convolved::Weight, "aebc,abdf->bdcg")}) {
    convolution.equation = equation;
    convolution.gives = gives;
    add<ir::ConvolutionOp>(samples, "convolution_" + stringifyEnum(gives).str(), type, convolution);
  }

  const auto addPool = [&](ir::Pooling pooling, const char* equation, bool isAdaptive = false) {
    Recipe pool{equation, {2, 4, 3, 4, 2, 2}, {3, 3, 3, 4, 2, 2}, {{type}}, type};
    pool.windows = {{.input = 3, .output = 2, .taps = 2}, {4, 2, 3, 2, 1, 1}};
    pool.pooling = pooling;
    if (isAdaptive) pool.flags = {"adaptive"};
    if (pooling == ir::Pooling::Sum || pooling == ir::Pooling::Spread)
      pool.reals = {{"scale", 0.5}};
    if (pooling == ir::Pooling::ArgMax) pool.result = DType::I64;
    if (pooling == ir::Pooling::MaxSpread) pool.operands.push_back({type, kCoarse});
    add<ir::PoolOp>(samples, "pool_" + stringifyEnum(pooling).str(), type, pool);
  };
  addPool(ir::Pooling::Max, "acdb->aefb");
  addPool(ir::Pooling::ArgMax, "abcd->abef");
  addPool(ir::Pooling::Sum, "abcd->efba", /*isAdaptive=*/true);
  addPool(ir::Pooling::Spread, "aefb->acdb");
  addPool(ir::Pooling::MaxSpread, "abef,acdb->acdb");
  samples.back().standsAlone = samples.end()[-2].standsAlone = false;
}

void addTrainingOps(Samples& samples, DType type) {
  add<ir::ScatterAddOp>(samples, "scatter_add", type,
                        {"cb,c->ab", {8, 4, 6}, {7, 3, 5}, {{type}, {DType::I64, {0, 3}}}, type});
  Recipe batched{"da,ad->cab", {2, 2, 4, 4}, {3, 2, 3, 5}, {{type}, {DType::I32, {-6, 5}}}, type};
  batched.flags = {"wrap"};
  add<ir::ScatterAddOp>(samples, "scatter_add_wrapped", type, batched);
  add<ir::CrossEntropyOp>(
      samples, "cross_entropy", type,
      {"abc,ba->ab", {2, 4, 8}, {3, 2, 5}, {{type}, {DType::I64, {-1, 4}}}, DType::F32});
  Recipe dropout{"ab->ba", {4, 8}, {3, 5}, {{type}}, type};
  dropout.reals = {{"rate", 0.5}};
  dropout.integers = {{"stream", 1}};
  add<ir::DropoutOp>(samples, "dropout", type, dropout);
}

}  // namespace

std::vector<OpSample> opSamples() {
  Samples samples;
  for (DType type : kTypes) {
    for (uint32_t index = 0; index <= ir::getMaxEnumValForFunction(); ++index) {
      addFunction(samples, static_cast<Function>(index), type);
    }
    addReductions(samples, type);
    addMoves(samples, type);
  }
  for (DType type : kNumbers) {
    addSums(samples, type);
    addSortsAndScatters(samples, type);
  }
  for (DType type : kFloats) {
    addNormalizers(samples, type);
    addAttention(samples, type);
    addPagedAttention(samples, type);
    addRouting(samples, type);
    addRecurrent(samples, type);
    addWindows(samples, type);
    addTrainingOps(samples, type);
  }
  return samples;
}

double toleranceFor(DType type) {
  return type == DType::BF16 ? 3e-2 : type == DType::F16 ? 4e-3 : 1e-5;
}

}  // namespace partita::testing
