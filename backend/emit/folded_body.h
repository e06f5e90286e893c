#pragma once

// Statements as source text. Runs that differ only in their buffers become loops, so that its
// length does not grow with the number of layers.

#include "backend/step/buffer_plan.h"

namespace partita::backend {

struct Body {
  Body(llvm::ArrayRef<Statement> statements, const BufferPlan& buffers);

  llvm::ArrayRef<Statement> statements;
  std::vector<std::string> patterns;  // Each statement, with '@' for its number and offsets.
  std::vector<std::vector<int64_t>> offsets;  // Those.
};

// The bodies must have equal patterns. Where their offsets differ, `task.copy` picks one's.
std::string foldedText(const std::vector<const Body*>& copies);

std::string indented(const std::string& text);

}  // namespace partita::backend
