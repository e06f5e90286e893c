#pragma once

#include <optional>
#include <string>

#include "llvm/ADT/STLFunctionalExtras.h"

#include "compiler/import/torch/symbols/numbers.h"

namespace partita::torch_import {

// Gives the value of a symbol such as "s3", or of an input's size, as "x.0" for L['x'].size()[0].
using FindSymbol = llvm::function_ref<std::optional<int64_t>(const std::string&)>;

// Works out arithmetic as SymPy or Python writes it. Gives nothing if a symbol has no value, and
// refuses what it cannot read.
std::optional<Number> evaluate(std::string_view expression, FindSymbol find);

}  // namespace partita::torch_import
