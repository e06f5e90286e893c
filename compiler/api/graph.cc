#include "compiler/api/graph.h"

#include "base/support/text.h"
#include "compiler/driver/settle_options.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "runtime/abi/model/given_tensor.h"
#include "strategy/options/words.h"
#include "strategy/plan/status.h"

namespace partita::v1::detail {
namespace {

static_assert(static_cast<int>(ElementType::F8E5M2) == static_cast<int>(DType::F8E5M2));

void checkCounts(const std::string& name, const Strategy& strategy) {
  for (const Shape& tuple : strategy) {
    if (llvm::all_of(tuple, [](int64_t count) { return count >= 1; })) continue;
    refuse(name, ": the strategy ", toString(strategy), " has a count below 1");
  }
}

partita::Initializer toInternal(Initializer::Kind kind) {
  if (kind == Initializer::Kind::Zeros) return partita::Initializer::Zeros;
  return kind == Initializer::Kind::Ones ? partita::Initializer::Ones
                                         : partita::Initializer::Normal;
}

}  // namespace

Graph& live(std::shared_ptr<Graph>& graph) {
  if (!graph) graph = std::make_shared<Graph>();
  return *graph;
}

ir::Function toInternal(Function function, const std::string& name) {
  switch (function) {
    case Function::Relu:
      return ir::Function::Relu;
    case Function::Gelu:
      return ir::Function::Gelu;
    case Function::GeluTanh:
      return ir::Function::GeluTanh;
    case Function::Silu:
      return ir::Function::Silu;
    case Function::Sigmoid:
      return ir::Function::Sigmoid;
    case Function::Tanh:
      return ir::Function::Tanh;
    case Function::Exp:
      return ir::Function::Exp;
    case Function::Log:
      return ir::Function::Log;
    case Function::Sqrt:
      return ir::Function::Sqrt;
    case Function::Negate:
      return ir::Function::Neg;
  }
  refuse(printable(name), ": ", static_cast<int>(function), " is no function");
}

void Graph::import(const std::filesystem::path& path, const ImportOptions& options) {
  if (path.empty()) refuse("the model's path is empty");
  const OptionWords words =
      settleOptions(wordsOf({options}), std::nullopt, ModelSource(path), ignoreNote);
  ImportRequest request = {parseOptions(words)};
  if (options.forGeneration) request.generation = GenerationJob();
  imported_ = ModelSource(absolute(path)).importedFor(request);
  importOptions_ = options;
}

void Graph::attempt(llvm::function_ref<void()> work) {
  const std::scoped_lock lock(*mutex_);
  if (status_.ok()) status_ = catchErrors(work);
}

ir::Builder Graph::startOp() {
  if (imported_) refuse(imported_->name(), ": an imported model takes strategies, but no ops");
  return ir::Builder(*module_);
}

Value Graph::add(llvm::function_ref<Made(ir::Builder&)> make) {
  Value value;
  value.graph_ = shared_from_this();
  attempt([&] {
    ir::Builder builder = startOp();
    made_.push_back(make(builder));
    value.index_ = std::ssize(made_) - 1;
  });
  return value;
}

std::string Graph::claim(const std::string& kind, const std::string& name) {
  if (name.empty()) refuse("every ", kind, " needs a name");
  std::string description = kind + " " + printable(name);
  if (!isUtf8(name) || name.find('\0') != std::string::npos) {
    refuse(description, ": the name is not UTF-8 text");
  }
  if (!names_.emplace(kind, name).second) {
    refuse(description, ": another ", kind, " has this name; give each its own");
  }
  return description;
}

mlir::Value Graph::resolve(const Value& value, const std::string& user) const {
  if (value.graph_.get() != this) {
    refuse(user, ": is given ", value.graph_ ? "a value of another model" : "an empty Value");
  }
  return made_[value.index_].value;
}

Value Graph::addInput(const std::string& name, const Shape& shape, ElementType type) {
  return add([&](ir::Builder& builder) {
    const std::string description = claim("input", name);
    if (type < ElementType::Bool || static_cast<size_t>(type) >= kCountOf<DType>) {
      refuse(description, ": ", static_cast<int>(type), " is no element type");
    }
    builder.setScope(description);
    return Made{builder.input(name, shape, static_cast<DType>(type)), nullptr, description};
  });
}

Value Graph::addParameter(const std::string& name, const Shape& shape,
                          const Initializer& initializer) {
  return add([&](ir::Builder& builder) {
    const std::string description = claim("parameter", name);
    if (!std::isfinite(initializer.deviation) || initializer.deviation < 0) {
      refuse(description, ": ", initializer.deviation, " is no standard deviation");
    }
    builder.setScope(description);
    return Made{builder.parameter({.name = name,
                                   .shape = shape,
                                   .initializer = toInternal(initializer.kind),
                                   .deviation = initializer.deviation,
                                   .isFresh = true}),
                nullptr, description};
  });
}

Value Graph::addParameter(const TensorView& values) {
  return add([&](ir::Builder& builder) {
    const std::string description = claim("parameter", values.name);
    HostTensor copy = runtime::copyGivenTensor(values.name, static_cast<int64_t>(values.type),
                                               values.shape, values.bytes);
    builder.setScope(description);
    const mlir::Value value = builder.parameter({.name = copy.name,
                                                 .shape = copy.shape,
                                                 .fileType = copy.type,
                                                 .file = kHeldWeightsFile,
                                                 .offset = weightBytes_});
    weightBytes_ += std::ssize(copy.bytes);
    const auto owner = std::make_shared<std::vector<std::byte>>(std::move(copy.bytes));
    weights_.push_back({{reinterpret_cast<const char*>(owner->data()), owner->size()}, owner});
    return Made{value, nullptr, description};
  });
}

Value Graph::addScalar(double value) {
  return add([&](ir::Builder& builder) {
    return Made{builder.scalar(value), nullptr, concat("the scalar ", value)};
  });
}

void Graph::addOutput(const std::string& name, const Value& value) {
  attempt([&] {
    ir::Builder builder = startOp();
    const mlir::Value result = resolve(value, claim("output", name));
    builder.output(name, result, ir::dtypeOf(result));
  });
}

Value Graph::addOp(const std::string& name, const std::vector<Value>& operands, MakeOp make,
                   MakeOp finish) {
  return add([&](ir::Builder& builder) {
    const std::string description = claim("op", name);
    Operands resolved;
    for (const Value& operand : operands) resolved.push_back(resolve(operand, description));
    builder.setScope(printable(name));
    mlir::Value result = make(builder, resolved);
    // The builder leaves out an op that changes nothing, but the name and a strategy need one.
    if (llvm::is_contained(resolved, result)) {
      result = builder.elementwise(ir::Function::Copy, {result});
    }
    ir::Builder::name(result, name);
    return Made{finish ? finish(builder, {result}) : result, result.getDefiningOp(), description};
  });
}

void Graph::shard(int64_t index, const Strategy& strategy) {
  attempt([&] {
    const Made& made = made_[index];
    if (!made.op) refuse(made.description, ": takes no strategy; set one on an op that reads it");
    checkCounts(made.description, strategy);
    made.op->setAttr(ir::kShardAttr, mlir::StringAttr::get(context_.get(), toString(strategy)));
  });
}

void Graph::shard(const std::string& name, const Strategy& strategy) {
  attempt([&] {
    checkCounts(printable(name), strategy);
    pins_[name] = strategy;
  });
}

Shape Graph::shapeAt(int64_t index) const {
  return index < 0 ? Shape() : ir::shapeOf(made_[index].value);
}

std::vector<std::string> Graph::pins() const {
  std::vector<std::string> texts;
  texts.reserve(pins_.size());
  for (const auto& [name, strategy] : pins_) texts.push_back(name + "=" + toString(strategy));
  return texts;
}

void Graph::requireOutput() const {
  if (imported_ || !ir::bodyOf(*module_).getOps<ir::OutputOp>().empty()) return;
  refuse("the model has no output; add one with Model::output");
}

std::string Graph::print(const std::string& weightsFile) const {
  const std::scoped_lock lock(*mutex_);
  requireOutput();
  const mlir::OwningOpRef<mlir::ModuleOp> copy =
      (imported_ ? imported_->imported().graph : module_).get().clone();
  for (const std::string& pin : pins()) ir::addPin(*copy, pin);
  for (ir::ParameterOp parameter : ir::bodyOf(*copy).getOps<ir::ParameterOp>()) {
    if (weights_.empty() || !parameter.getFile()) continue;
    parameter.setFile(weightsFile);
    if (!weightsFile.empty()) continue;
    parameter.removeFileAttr();
    parameter.setOffset(0);
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  copy.get().print(stream);
  return text + "\n";
}

ModelSource Graph::source() const {
  requireOutput();
  ModelSource source = imported_ ? *imported_ : ModelSource(context_, *module_, weights_);
  source.setPins(pins());
  return source;
}

}  // namespace partita::v1::detail
