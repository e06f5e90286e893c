#include "compiler/import/hugging_face/network.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "ir/dialect/packed_rows.h"
#include "ir/dialect/types.h"

namespace partita::hugging_face {
namespace {

using ir::Builder;
using ir::Function;

// Far above any real model; a mistyped count would otherwise take hours to import.
constexpr int64_t kMostLayers = 2048;

}  // namespace

int64_t widthOf(Value value) { return ir::shapeOf(value).back(); }

Network::Network(mlir::ModuleOp graph, const Config& config, const Checkpoint& checkpoint,
                 Task task)
    : config_(config),
      checkpoint_(checkpoint),
      task_(std::move(task)),
      builder_(graph),
      deviation_(config.real("initializer_range", 0.02)) {
  if (task_.generation) {
    tokens_ = ragged_.emplace(builder_, *task_.generation).tokens();
    return;
  }
  const Shape shape = {task_.batch, task_.seq};
  tokens_ = in("input_ids").input("input_ids", shape, DType::I64);
  const Value mask = in("attention_mask").input("attention_mask", shape, DType::I64, 1);
  keyMask_ = builder_.elementwise(Function::NotEqual, {mask, builder_.integer(0).value});
  if (!task_.isPacked) return;
  graph->setAttr(ir::kPackedAttr, mlir::UnitAttr::get(graph.getContext()));
  positions_ = in(training::kPositions).input(training::kPositions, shape, DType::I64);
  const Value starts =
      builder_.elementwise(Function::Equal, {positions_, builder_.integer(0).value});
  documents_ = builder_.cumsum(builder_.cast(starts, DType::I32), 1);
}

Builder& Network::in(const std::string& module) {
  builder_.setScope(module);
  return builder_;
}

Value Network::positions(const std::string& module) {
  if (positions_) return positions_;
  return ragged_ ? ragged_->positions() : in(module).iota(task_.seq);
}

Value Network::wanted(const std::string& module, Value hidden) {
  in(module);
  return ragged_ ? ragged_->lastTokensOf(hidden) : hidden;
}

void Network::output(const std::string& name, Value value) {
  builder_.output(name, value, DType::F32);
}

bool Network::keepsWithin(int64_t limit) {
  return ragged_ ? ragged_->limitContext(limit) : task_.seq <= limit;
}

void Network::limitSequence(int64_t limit, const std::string& key) {
  if (keepsWithin(limit)) return;
  config_.refuseField(key, concat(", which gives the model positions for ", limit, " tokens, not ",
                                  longestSequence(), "\n  use ",
                                  ragged_ ? "--max-context " : "--dim seq=", limit, " or less"));
}

int64_t Network::layerCount(const std::string& key) const {
  const int64_t layers = config_.integer(key, std::nullopt, 0);
  if (layers > kMostLayers) config_.refuseField(key, concat("; the most is ", kMostLayers));
  return layers;
}

int64_t Network::headWidth(int64_t width, int64_t heads, const std::string& headsKey) const {
  if (width % heads != 0) {
    config_.refuseField(headsKey, concat("; ", heads, " heads do not divide the width ", width));
  }
  return width / heads;
}

Value Network::table(const std::string& module, int64_t rows, int64_t width,
                     const std::string& twin) {
  return parameter({.name = module + ".weight", .shape = {rows, width}, .deviation = deviation_},
                   twin);
}

Value Network::weight(const std::string& name, const Shape& shape) {
  return parameter({.name = name, .shape = shape, .deviation = deviation_});
}

Value Network::lookUp(const std::string& module, Value table, Value ids,
                      std::optional<int64_t> padding) {
  const Value found = in(module).take(table, ids, 0, /*wrap=*/false);
  if (padding && task_.training) {
    const int64_t rows = ir::shapeOf(table).front();
    if (*padding >= rows) {
      config_.refuseField("pad_token_id", concat(", but ", module, " has ", rows, " rows"));
    }
    found.getDefiningOp<ir::GatherOp>().setPadding(*padding < 0 ? *padding + rows : *padding);
  }
  return Builder::name(found, module);
}

Value Network::embedding(const std::string& module, int64_t rows, int64_t width, Value ids,
                         std::optional<int64_t> padding) {
  return lookUp(module, table(module, rows, width), ids, padding);
}

std::optional<int64_t> Network::paddingId() const {
  if (!config_.isSet("pad_token_id")) return std::nullopt;
  return config_.integer("pad_token_id", std::nullopt, -1);
}

std::optional<int64_t> Network::paddingToken() const {
  return task_.training ? paddingId() : std::nullopt;
}

double Network::dropoutRate(const std::vector<std::string>& keys, double fallback) const {
  if (!task_.training) return 0;
  if (task_.training->dropout) return *task_.training->dropout;
  for (const std::string& key : keys) {
    if (!config_.isSet(key)) continue;
    if (config_.real(key) >= 1) config_.refuseField(key, "; a rate must be below 1");
    return config_.real(key);
  }
  return fallback;
}

Value Network::dropout(const std::string& module, Value x, double rate) {
  return rate == 0 ? x : Builder::name(in(module).dropout(x, rate), module);
}

void Network::refuseStoredBias(const std::string& module) const {
  if (task_.ignoresUnusedWeights) return;
  if (const Checkpoint::Entry* bias = checkpoint_.find(module + ".bias")) {
    refuse(checkpoint_.source(), ": holds ", printable(bias->tensor.name), ", but by ",
           config_.file(), " that module has no bias\n  check model_type and the bias fields, ",
           "or add --ignore-unused-weights");
  }
}

void Network::refuseUnusedWeights() const {
  constexpr size_t kMostShown = 3;
  if (task_.ignoresUnusedWeights) return;
  const std::vector<std::string> unused = checkpoint_.unusedWeights(used_);
  if (unused.empty()) return;
  std::string names;
  for (const std::string& name : llvm::ArrayRef(unused).take_front(kMostShown)) {
    names += (names.empty() ? "" : ", ") + printable(name);
  }
  if (unused.size() > kMostShown) names += concat(" and ", unused.size() - kMostShown, " more");
  refuse(checkpoint_.source(), ": holds ", names, ", which ", config_.file(),
         " does not use\n  check model_type and the number of layers, or add ",
         "--ignore-unused-weights to leave them out");
}

void Network::carryAlong(const std::string& module) {
  passOver(module);
  if (!task_.training) return;
  for (const Checkpoint::Entry* entry : checkpoint_.weightsOf(module)) {
    const StoredTensor& tensor = entry->tensor;
    // Scales are part of the weight that they scale.
    if (tensor.name.ends_with(kFp8ScalesEnding)) continue;
    if (elementCount(tensor.shape) > 0) parameter({.name = tensor.name, .shape = tensor.shape});
  }
}

void Network::passOver(const std::string& module) {
  for (const Checkpoint::Entry* entry : checkpoint_.weightsOf(module)) used_.insert(entry);
}

Value Network::linear(const std::string& module, Value x, int64_t width, const LinearSpec& spec) {
  const Value weight =
      parameter({.name = module + ".weight",
                 .shape = spec.isTransposed ? Shape{widthOf(x), width} : Shape{width, widthOf(x)},
                 .deviation = deviation_ * spec.deviationScale,
                 .isFresh = spec.isFresh});
  const Value product = spec.isTransposed ? Builder::name(in(module).matmul(x, weight), module)
                                          : project(module, x, weight);
  if (spec.hasBias) return addBias(module, product, module + ".bias", spec.isFresh);
  if (!spec.isFresh) refuseStoredBias(module);
  return product;
}

Value Network::project(const std::string& module, Value x, Value weight) {
  const char* equation = ir::rankOf(x) == 3 ? "bik,nk->bin" : "bk,nk->bn";
  return Builder::name(in(module).dot(equation, x, weight), module);
}

Value Network::addBias(const std::string& module, Value x, const std::string& name, bool isFresh) {
  return add(module, x,
             parameter({.name = name,
                        .shape = {widthOf(x)},
                        .initializer = Initializer::Zeros,
                        .isFresh = isFresh}));
}

Value Network::layerNorm(const std::string& module, Value x, double epsilon) {
  const Shape shape = {widthOf(x)};
  const Value scale =
      parameter({.name = module + ".weight", .shape = shape, .initializer = Initializer::Ones});
  const Value bias =
      parameter({.name = module + ".bias", .shape = shape, .initializer = Initializer::Zeros});
  return Builder::name(in(module).norm({x, scale, bias}, {-1}, epsilon, /*centered=*/true), module);
}

Value Network::rmsNorm(const std::string& module, Value x, double epsilon, NormScale kind) {
  refuseStoredBias(module);
  const bool addsOne = kind == NormScale::OnePlusWeight;
  Value weight = parameter({.name = module + ".weight",
                            .shape = {widthOf(x)},
                            .initializer = addsOne ? Initializer::Zeros : Initializer::Ones});
  if (addsOne) weight = add(module, weight, in(module).scalar(1));
  return Builder::name(in(module).norm({x, weight}, {-1}, epsilon, /*centered=*/false), module);
}

Value Network::scale(const std::string& module, Value x, double factor) {
  if (factor == 1) return x;
  Builder& builder = in(module);
  return builder.elementwise(Function::Mul, {x, builder.scalar(factor)});
}

Value Network::add(const std::string& module, Value left, Value right) {
  return in(module).elementwise(Function::Add, {left, right});
}

Value Network::multiply(const std::string& module, Value left, Value right) {
  return in(module).elementwise(Function::Mul, {left, right});
}

Value Network::splitHeads(const std::string& module, Value x, int64_t heads) {
  return in(module).reshape(x, {task_.batch, task_.seq, heads, widthOf(x) / heads});
}

Value Network::pick(const std::string& module, Value x, int64_t dim, int64_t index) {
  Shape shape = ir::shapeOf(x);
  shape.erase(shape.begin() + dim);
  Builder& builder = in(module);
  return builder.reshape(builder.slice(x, dim, index, 1), shape);
}

}  // namespace partita::hugging_face
