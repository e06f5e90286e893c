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
Translations reducingOps();
Translations resizingOps();
Translations sourceOps();
Translations splittingOps();

// Refuses indices that are known, and lie outside [-size, size). Others are checked when they run.
void checkIndices(Call& call, const Array& indices, int64_t size);

}  // namespace partita::onnx_import
