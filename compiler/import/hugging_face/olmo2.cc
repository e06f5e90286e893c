#include "compiler/import/hugging_face/decoder.h"
#include "compiler/import/hugging_face/families.h"

namespace partita::hugging_face {

void buildOlmo2(Network& network) {
  DecoderSpec spec = llamaSpec(network);
  spec.mlp.hasBias = false;
  spec.normPlace = NormPlace::After;
  spec.headNorm = HeadNorm::AllHeads;
  buildDecoder(network, spec);
}

}  // namespace partita::hugging_face
