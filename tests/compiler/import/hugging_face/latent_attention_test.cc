#include "tests/compiler/import/hugging_face/model_folder.h"

namespace partita::testing {
namespace {

TEST(LatentAttention, RefusesHeadsThatTransformersCannotRun) {
  ModelFolder("deepseek_v3", {{"num_key_value_heads", 1}})
      .expectRefusal({"num_key_value_heads is 1", "all 3 heads"});
  ModelFolder("deepseek_v3", {{"head_dim", 6}})
      .expectRefusal({"head_dim is 6", "qk_rope_head_dim is 4"});
  ModelFolder("deepseek_v3", {{"qk_rope_head_dim", 5}})
      .expectRefusal({"qk_rope_head_dim is 5", "even"});
}

}  // namespace
}  // namespace partita::testing
