#pragma once

// Phrases that several views print.

#include <map>
#include <ostream>

#include "strategy/plan/figures.h"
#include "tools/partita/fold_layers.h"
#include "tools/partita/print.h"
#include "tools/partita/strategy/views.h"
#include "tools/partita/table.h"

namespace partita::cli {

// "a.json: the JSON form of a plan for 8 h100 devices in f32, batch=8".
std::string headingOf(const NamedFile& file);
// A MindSpore file may have the ops of only some.
int64_t stagesOf(const NamedFile& file);
// "stage 1", or with virtual stages "stage 1, chunk 3"; empty if the op has no place of its own.
std::string placeOf(const Plan& plan, const PlannedOp& op);
// Says that the file has none, and how to get them.
std::string withoutCosts(const NamedFile& file);

std::string asAxes(const std::vector<Axes>& axes);  // "[[0,1],[]]"
std::string asPercent(double part, double whole);   // "12%"
// "+1.20 ms", "-4.00 KiB", or "0".
std::string signedSeconds(double seconds);
std::string signedBytes(int64_t bytes);

// Each parameter's: that of all its readers, or else the one in its name.
std::map<std::string, std::optional<int64_t>> layersOfParameters(const Plan& plan);

// A blank line, the title and the table, unless there are only headings.
void printSection(std::ostream& out, std::string_view title, std::string_view alignment,
                  const std::vector<Row>& rows);

}  // namespace partita::cli
