#pragma once

// The wording of the summaries that weight checkpoints keep of a model.

#include <string>
#include <vector>

#include "llvm/ADT/StringExtras.h"

#include "base/support/error.h"
#include "base/support/numbers.h"

namespace partita::arrays {

inline std::string textOfSetting(double value) { return shortestText(static_cast<float>(value)); }

// "Softmax(axis=-1)".
inline std::string stepOf(const std::string& op, const std::vector<std::string>& settings) {
  return settings.empty() ? op : concat(op, "(", llvm::join(settings, ", "), ")");
}

}  // namespace partita::arrays
