#pragma once

#include "compiler/import/onnx/ops/ops.h"

namespace partita::onnx_import {

// Null for `If`, which has graphs of its own, and for ops that are not built in.
Translation findTranslation(const OpKey& op);

// In earlier opsets, a built-in op means something else.
int64_t firstOpsetOf(const OpKey& op);

// In Markdown, as docs/onnx.md has it.
std::string supportedOpsTable();

bool isIf(const OpKey& op);

// Refuses, all at once, the ops that are neither built in nor the model's own functions.
void checkOps(const Model& model);

}  // namespace partita::onnx_import
