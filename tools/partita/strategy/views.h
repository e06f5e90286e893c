#pragma once

// What the commands print. A refusal comes before any output.

#include <ostream>

#include "strategy/formats/strategy_file.h"

namespace partita::cli {

struct NamedFile : StrategyFile {
  std::string name;  // Safe to print.
};

void show(std::ostream& out, const NamedFile& file, bool allLayers);
void showAsJson(std::ostream& out, const NamedFile& file);
// A parameter, an input, an output, or an op's result.
void drawTensor(std::ostream& out, const NamedFile& file, const std::string& name);

// Returns whether there are any. What only one of the files can record is none.
bool printDifferences(std::ostream& out, const NamedFile& first, const NamedFile& second,
                      bool allLayers);

void explainPlan(std::ostream& out, const NamedFile& file);
void explainPipeline(std::ostream& out, const Plan& plan);
void explainOp(std::ostream& out, const NamedFile& file, const std::string& name);

}  // namespace partita::cli
