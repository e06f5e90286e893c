#pragma once

// The one table of plan options. The command line, its help and its completion, the checks of the
// C++ API, and both forms of a strategy checkpoint all walk it.

#include <string>
#include <vector>

#include "strategy/options/field.h"

namespace partita {

// What an option is about. One about a kind of model or job is refused for any other.
enum class Topic { Plan, OnnxFile, HuggingFaceFolder, Pipeline, Training, Generation };

struct Option {
  std::string flag;  // "--tensor-parallel"
  OptionField field;
  const char* help = "";
  Topic topic = Topic::Plan;
  // A strategy checkpoint keeps it, and supplies it where it is left out. Pins need no such field:
  // the checkpoint holds what they led to.
  bool isSaved = false;
  const char* idleValue = nullptr;  // One that asks for nothing, and so suits any job.

  // In strategy files, JSON and Python: "tensor_parallel".
  std::string apiName() const;
};

const std::vector<Option>& optionTable();
const Option& optionOf(const std::string& flag);

// The saved options that a file keeps together: those of Training, of Generation, or, for
// Topic::Plan, all others.
std::vector<const Option*> savedOptions(Topic section);

}  // namespace partita
