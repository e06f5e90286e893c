#pragma once

#include "compiler/import/torch/call.h"

namespace partita::torch_import {

// Builds a call's meaning, and returns its first result.
using Translation = Array (*)(Call&);
// A key such as "sum" stands for every overload that has no key of its own, such as "max.other".
using Translations = std::map<std::string, Translation>;

Translations activationOps();
Translations attentionOps();
Translations channelNormOps();
Translations convolvingOps();
Translations copyOps();
Translations dropoutOps();
Translations elementwiseOps();
Translations embeddingOps();
Translations gradientOps();
Translations indexingOps();
Translations lossOps();
Translations normOps();
Translations orderingOps();
Translations poolingOps();
Translations productOps();
Translations randomOps();
Translations recurrentOps();
Translations reducingOps();
Translations resizingOps();
Translations sourceOps();
Translations specialOps();
Translations viewOps();

}  // namespace partita::torch_import
