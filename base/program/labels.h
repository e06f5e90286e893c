#pragma once

// The label columns of a training step, under transformers' names. The loss is a sum of terms, one
// for each column, and each term is a mean over that column's own labels.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/program/manifest.h"

namespace partita::training {

constexpr const char* kStartPositions = "start_positions";
constexpr const char* kEndPositions = "end_positions";
constexpr const char* kNextSentenceLabel = "next_sentence_label";

// A step with several terms has these two scalar outputs for each: this, "sum." or "count.", and
// the column's name.
constexpr const char* kTermPrefix = "partita.term.";

struct LabelColumn {
  std::string name;
  int64_t classes = 0;  // 0 if the labels are real numbers.
  // A position below 0 counts as 0, and one past the sequence is left out.
  bool holdsPositions = false;
  double share = 1;  // What the loss multiplies its term by.

  int64_t ignoredLabel() const { return holdsPositions ? classes : kIgnoredLabel; }
  std::string sumName() const { return kTermPrefix + ("sum." + name); }
  std::string countName() const { return kTermPrefix + ("count." + name); }
  // An input of the forward graph, which the step replaces by what makes the term its own mean.
  std::string weightName() const { return kTermPrefix + ("weight." + name); }
};

// Which columns a step has follows from its inputs. `classes` are those of the first.
std::vector<LabelColumn> labelColumns(int64_t classes,
                                      const std::function<bool(const std::string&)>& hasInput);
// None unless the step trains.
std::vector<LabelColumn> labelColumnsOf(const Manifest& manifest);
std::optional<LabelColumn> findLabelColumn(const Manifest& manifest, const std::string& name);

// One label a row may come as [rows] or as [rows, 1]. Returns `given` in the form of `wanted`, or
// unchanged if the two differ in more than that.
Shape labelShapeFor(const Shape& given, const Shape& wanted);

}  // namespace partita::training
