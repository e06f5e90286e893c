#pragma once

// Attention that has dropout is one fused op, unless a strategy names one of the ops inside it.
// Then it is written out in every layer, so that the strategy has an op to apply to.

#include "compiler/driver/model_source.h"
#include "compiler/driver/notes.h"
#include "strategy/options/options.h"
#include "strategy/plan/plan.h"

namespace partita {

enum class AttentionForm { Fused, WrittenOut };

using NormalizedIn = llvm::function_ref<mlir::OwningOpRef<mlir::ModuleOp>(AttentionForm)>;

AttentionForm chooseAttentionForm(const ModelSource& source, const Options& options,
                                  const std::optional<Plan>& loaded, NormalizedIn normalizedIn,
                                  const Notes& note);

// `graph` is a copy of the source's, before it is normalised.
void applyAttentionForm(AttentionForm form, const ModelSource& source, mlir::ModuleOp graph);

}  // namespace partita
