#pragma once

#include "compiler/import/onnx/call.h"

namespace partita::onnx_import {

// Builds a node's meaning, and returns its first result.
using Translation = Array (*)(Call&);
using Translations = std::map<std::string, Translation>;

// Each family's, by op type.
Translations attentionOps();
Translations channelNormOps();
Translations convolvingOps();
Translations elementwiseOps();
Translations indexingOps();
Translations lossOps();
Translations poolingOps();
Translations productOps();
Translations rearrangingOps();
Translations recurrentOps();
Translations reducingOps();
Translations resizingOps();
Translations sourceOps();
Translations splittingOps();

}  // namespace partita::onnx_import
