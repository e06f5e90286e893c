#pragma once

#include "ir/analysis/dimension_classes.h"

namespace partita::passes::normalize {

// The factors to cut each class of dimensions into, outermost first, so that reshapes vanish and
// splits and concats touch few factors. A dimension of size 1 has none.
std::vector<Shape> chooseFactors(mlir::ModuleOp graph, const ir::DimensionClasses& classes);

}  // namespace partita::passes::normalize
