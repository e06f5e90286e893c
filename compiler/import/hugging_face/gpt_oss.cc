#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/experts.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {
namespace {

// transformers reads hidden_act, and applies it nowhere.
Value limitedSwiGlu(Network& network, const std::string& module, Value gate, Value up) {
  const double limit = network.config().positive("swiglu_limit");
  gate = network.clamp(module, gate, std::nullopt, limit);
  up = network.clamp(module, up, -limit, limit);
  const Value steep = network.scale(module, gate, network.config().real("swiglu_alpha"));
  ir::Builder& builder = network.in(module);
  const Value glu =
      network.multiply(module, gate, builder.elementwise(ir::Function::Sigmoid, {steep}));
  return network.multiply(module, network.add(module, up, builder.scalar(1)), glu);
}

Value expertLayer(Network& network, const std::string& mlp, Value x) {
  const Config& config = network.config();
  const int64_t count = expertCount(config, "num_local_experts", "num_experts");
  const int64_t width = widthOf(x), inner = config.integer("intermediate_size");
  const Routes routes =
      softmaxRouter(network, mlp + ".router", x, {.experts = count, .hasBias = true});

  const std::string module = mlp + ".experts";
  const auto bias = [&](const char* name, int64_t size) {
    return network.parameter(
        {.name = module + name, .shape = {count, size}, .initializer = Initializer::Zeros});
  };
  const Value gateUp = network.weight(module + ".gate_up_proj", {count, width, 2 * inner});
  const Value gateUpBias = bias(".gate_up_proj_bias", 2 * inner);
  Experts experts{.gateUp = network.in(module).reshape(gateUp, {count, width, inner, 2}),
                  .down = network.weight(module + ".down_proj", {count, inner, width}),
                  .gateUpBias = network.in(module).reshape(gateUpBias, {count, inner, 2}),
                  .downBias = bias(".down_proj_bias", width),
                  .isInterleaved = true};
  experts.activation = [&](Value gate, Value up) {
    return limitedSwiGlu(network, module + ".act_fn", gate, up);
  };
  return runExperts(network, module, x, routes, experts);
}

}  // namespace

void buildGptOss(Network& network) {
  DecoderSpec spec = alternatingWindows(network.config());
  spec.hasSinks = true;
  spec.expertLayer = [&](const std::string& mlp, Value x) { return expertLayer(network, mlp, x); };
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
