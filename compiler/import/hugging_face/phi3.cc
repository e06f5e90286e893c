// Phi-3, and Phi-4, which has its model_type.

#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {

// transformers reads embd_pdrop, and applies it nowhere.
void buildPhi3(Network& network) {
  buildDecoder(network,
               {.packsQkv = true,
                .mlp = {.isPacked = true},
                .residualDropout = network.dropoutRate({"resid_pdrop"}, 0),
                .window = windowOfAllLayers(network.config()),
                .rope = {.shareKey = "partial_rotary_factor", .longRopeAliases = {"su", "yarn"}}});
}

}  // namespace partita::hugging_face
