#include "compiler/import/hugging_face/experts.h"

#include "ir/builder/experts.h"

namespace partita::hugging_face {

using ir::Builder;

Value runExperts(Network& network, const std::string& module, Value x, const Routes& routes,
                 const Experts& experts) {
  const std::string gateUp = module + ".gate_up", down = module + ".down";
  const bool isInterleaved = experts.isInterleaved;
  const auto grouped = [&](const std::string& name, const char* equation, Value rows,
                           Value weight) {
    return Builder::name(ir::groupedDot(network.in(name), equation, rows, weight, routes.choices),
                         name);
  };
  const auto dispatched = [&](const std::string& name, const char* equation, Value values) {
    return ir::dispatch(network.in(name), equation, values, routes.choices, routes.experts());
  };

  Value both = grouped(gateUp, isInterleaved ? "bsd,edfg,bsk->ebsfg" : "bsd,egfd,bsk->ebsgf", x,
                       experts.gateUp);
  if (experts.gateUpBias) {
    both = network.add(gateUp, both, dispatched(gateUp, "efg,bsk->ebsfg", experts.gateUpBias));
  }
  const Value gate = network.pick(gateUp, both, isInterleaved ? 4 : 3, 0);
  const Value up = network.pick(gateUp, both, isInterleaved ? 4 : 3, 1);
  Value hidden = experts.activation
                     ? experts.activation(gate, up)
                     : network.multiply(
                           module, network.activation(module + ".act_fn", gate, "hidden_act"), up);

  // Weighing here, and not after the down projection, saves no rows of the full width.
  const Value weights = dispatched(module, "bse,bsk->ebs", routes.weights);
  hidden = network.in(module)
               .apply(ir::Function::Mul, {Builder::plain(hidden), Builder::plain(weights)})
               .value;
  const Value sum = grouped(down, isInterleaved ? "ebsf,efd,bsk->bsd" : "ebsf,edf,bsk->bsd", hidden,
                            experts.down);
  if (!experts.downBias) return sum;
  return network.add(down, sum,
                     network.in(down).dot("bse,ed->bsd", routes.weights, experts.downBias));
}

Value routedMlp(Network& network, const std::string& mlp, Value x, const Routes& routes,
                const std::string& innerKey, const ExpertNames& names) {
  const std::string module = mlp + ".experts";
  const int64_t count = routes.experts(), width = widthOf(x);
  const int64_t inner = network.config().integer(innerKey);
  return runExperts(
      network, module, x, routes,
      {.gateUp = network.expertWeights(
           module, {count, {names.gate, names.up}, "gate_up_proj", {inner, width}}),
       .down = network.expertWeights(module, {count, {names.down}, "down_proj", {width, inner}})});
}

}  // namespace partita::hugging_face
