#pragma once

#include "compiler/import/adapters/layers.h"
#include "compiler/import/adapters/peft_config.h"
#include "partita/options.h"

namespace partita::adapters {

// The config with which PEFT would make the adapter that the --lora options ask for.
PeftConfig freshConfig(const v1::ImportOptions& options, mlir::ModuleOp graph,
                       const std::vector<Holder>& holders, const ModelNames& names);

// For each of the runs of rows that an expert's matrix has, its names as a module of its own.
std::vector<std::vector<std::string>> projectionsOf(const Layer& layer, const ModelNames& names);

}  // namespace partita::adapters
