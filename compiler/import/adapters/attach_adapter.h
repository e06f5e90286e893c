#pragma once

#include <filesystem>

#include "base/checkpoints/adapter_record.h"
#include "compiler/import/adapters/model_names.h"
#include "compiler/import/import_request.h"

namespace partita::adapters {

// Refuses options that contradict each other, or that lack an adapter to apply to.
bool asksForAdapter(const v1::ImportOptions& options);

// Adds the adapter to an imported graph. For training, it freezes all else. The record lists the
// base's weights, but says nothing of their values. `base` is what PEFT should load as that.
AdapterRecord attachAdapter(mlir::ModuleOp graph, const ImportRequest& options,
                            const ModelNames& names, const std::string& base);

}  // namespace partita::adapters
