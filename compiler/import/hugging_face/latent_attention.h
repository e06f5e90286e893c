#pragma once

#include <functional>

#include "compiler/import/hugging_face/network.h"

namespace partita::hugging_face {

// DeepSeek's attention, whose keys and values are made from one short vector for each token. The
// function builds one layer's, from its projections of x to o_proj. A generation step caches only
// the short vectors.
std::function<Value(const std::string& module, Value x)> latentAttention(Network& network);

}  // namespace partita::hugging_face
