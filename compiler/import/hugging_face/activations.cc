// The functions of transformers' ACT2FN that have no parameters, under its names.

#include "llvm/ADT/StringExtras.h"

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {
namespace {

using ir::Builder;
using ir::Function;

template <Function function>
Value plain(Builder& builder, Value x) {
  return builder.elementwise(function, {x});
}

Value times(Builder& builder, Value left, Value right) {
  return builder.elementwise(Function::Mul, {left, right});
}

// `bound` where `isBelow(bound, x)`. A minimum would share its gradient among equals; here the
// comparison decides the gradient at the bound, as it does in PyTorch.
Value capped(Builder& builder, Value x, Function isBelow, double bound) {
  const Value limit = builder.scalar(bound);
  return builder.elementwise(Function::Select,
                             {builder.elementwise(isBelow, {limit, x}), limit, x});
}

// GELU never comes near the lower bound, -10.
Value clippedGelu(Builder& builder, Value x) {
  return capped(builder, plain<Function::Gelu>(builder, x), Function::Less, 10);
}

Value quickGelu(Builder& builder, Value x) {
  return times(builder, x,
               plain<Function::Sigmoid>(builder, times(builder, x, builder.scalar(1.702))));
}

Value leakyRelu(Builder& builder, Value x) {
  const Value isPositive = builder.elementwise(Function::Less, {builder.scalar(0), x});
  return builder.elementwise(Function::Select,
                             {isPositive, x, times(builder, x, builder.scalar(0.01))});
}

Value squaredRelu(Builder& builder, Value x) {
  const Value positive = plain<Function::Relu>(builder, x);
  return times(builder, positive, positive);
}

Value relu6(Builder& builder, Value x) {
  return capped(builder, plain<Function::Relu>(builder, x), Function::LessEqual, 6);
}

Value mish(Builder& builder, Value x) {
  return times(builder, x, plain<Function::Tanh>(builder, plain<Function::Softplus>(builder, x)));
}

struct Activation {
  const char* name;
  Value (*build)(Builder&, Value);
};

constexpr Activation kActivations[] = {
    {"gelu", plain<Function::Gelu>},
    {"gelu_python", plain<Function::Gelu>},
    {"gelu_new", plain<Function::GeluTanh>},
    {"gelu_fast", plain<Function::GeluTanh>},
    {"gelu_accurate", plain<Function::GeluTanh>},
    {"gelu_pytorch_tanh", plain<Function::GeluTanh>},
    {"gelu_python_tanh", plain<Function::GeluTanh>},
    {"gelu_10", clippedGelu},
    {"quick_gelu", quickGelu},
    {"relu", plain<Function::Relu>},
    {"relu2", squaredRelu},
    {"relu6", relu6},
    {"leaky_relu", leakyRelu},
    {"silu", plain<Function::Silu>},
    {"swish", plain<Function::Silu>},
    {"mish", mish},
    {"sigmoid", plain<Function::Sigmoid>},
    {"tanh", plain<Function::Tanh>},
    {"linear", plain<Function::Copy>},
};

}  // namespace

Value Network::clamp(const std::string& module, Value x, std::optional<double> least, double most) {
  Builder& builder = in(module);
  x = capped(builder, x, Function::Less, most);
  if (!least) return x;
  const Value limit = builder.scalar(*least);
  return builder.elementwise(Function::Select,
                             {builder.elementwise(Function::Less, {x, limit}), limit, x});
}

Value Network::activation(const std::string& module, Value x, const std::string& key) {
  const std::string name = config_.text(key);
  std::vector<std::string> known;
  for (const Activation& activation : kActivations) {
    if (name == activation.name) return Builder::name(activation.build(in(module), x), module);
    known.emplace_back(activation.name);
  }
  config_.refuseField(key, ", which is not supported\n  supported: " + llvm::join(known, ", "));
}

}  // namespace partita::hugging_face
