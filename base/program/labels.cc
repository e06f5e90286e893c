#include "base/program/labels.h"

#include <algorithm>

namespace partita::training {
namespace {

bool hasOneARow(const Shape& shape) {
  return shape.size() == 1 || (shape.size() == 2 && shape[1] == 1);
}

}  // namespace

std::vector<LabelColumn> labelColumns(int64_t classes,
                                      const std::function<bool(const std::string&)>& hasInput) {
  if (!hasInput(kLabels) && hasInput(kStartPositions)) {
    return {{kStartPositions, classes, true, 0.5}, {kEndPositions, classes, true, 0.5}};
  }
  if (hasInput(kNextSentenceLabel)) return {{kLabels, classes}, {kNextSentenceLabel, 2}};
  return {{kLabels, classes}};
}

std::vector<LabelColumn> labelColumnsOf(const Manifest& manifest) {
  if (!manifest.training || manifest.training->loss == Loss::Output) return {};
  return labelColumns(manifest.training->classes, [&](const std::string& name) {
    return findTensor(manifest.inputs, name) != nullptr;
  });
}

std::optional<LabelColumn> findLabelColumn(const Manifest& manifest, const std::string& name) {
  const std::vector<LabelColumn> columns = labelColumnsOf(manifest);
  const auto found = std::ranges::find(columns, name, &LabelColumn::name);
  return found == columns.end() ? std::nullopt : std::optional(*found);
}

Shape labelShapeFor(const Shape& given, const Shape& wanted) {
  if (!hasOneARow(given) || !hasOneARow(wanted)) return given;
  Shape shape = wanted;
  shape[0] = given[0];
  return shape;
}

}  // namespace partita::training
