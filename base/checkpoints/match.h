#pragma once

// Whether a checkpoint suits a compiled program.

#include <filesystem>
#include <string>
#include <vector>

#include "base/checkpoints/reader.h"
#include "base/program/manifest.h"

namespace partita {

struct CheckpointMatch {
  bool hasOptimizerState = false;  // All that the program's optimizer needs.
  std::vector<std::string> notes;
};

// Refuses a checkpoint of another model, and resuming one whose model computed something else.
// `where` starts every refusal and note.
CheckpointMatch matchCheckpoint(const CheckpointReader& checkpoint, const Manifest& manifest,
                                const std::filesystem::path& compiledFolder, bool resumes,
                                const std::string& where);

}  // namespace partita
