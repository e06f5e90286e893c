#include "base/support/error.h"
#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {

void buildSmolLm3(Network& network) {
  const Config& config = network.config();
  // Despite its name, the list has a 1 for each layer that rotates.
  const auto rotates = [&](int64_t layer) {
    const std::string key = "no_rope_layers";
    if (!config.isSet(key)) return (layer + 1) % config.integer("no_rope_layer_interval") != 0;
    const std::vector<int64_t> listed = config.integers(key);
    const int64_t layers = network.layerCount("num_hidden_layers");
    if (std::ssize(listed) < layers) {
      config.refuseField(key, concat("; it must list ", layers, " layers"));
    }
    return listed[layer] != 0;
  };
  const bool usesWindow = config.flag("use_sliding_window");
  const bool hasBias = config.flag("attention_bias");
  buildDecoder(network, {.hasQkvBias = hasBias,
                         .hasOutputBias = hasBias,
                         .mlp = {.hasBias = config.flag("mlp_bias")},
                         .window = slidingWindow(config),
                         .slides = [&](int64_t layer) { return usesWindow && !rotates(layer); },
                         .rotates = rotates});
}

}  // namespace partita::hugging_face
