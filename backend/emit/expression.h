#pragma once

// Scalar expressions, as both C++ and CUDA read them.

#include <functional>

#include "backend/graph/local_graph.h"

namespace partita::backend {

std::string literalText(DType type, ir::Scalar value);
// `type` is that of the last argument. Arguments must be names or literals.
std::string functionText(Function function, DType type, const std::vector<std::string>& arguments);
std::string conversionText(DType from, DType to, const std::string& value);

// `atomText` may return an empty string for the number 1.
std::string affineText(const Affine& index,
                       const std::function<std::string(const Atom&)>& atomText = {});

}  // namespace partita::backend
