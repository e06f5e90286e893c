#pragma once

// Arguments that several families of ops read in the same way.

#include "compiler/import/torch/call.h"

namespace partita::torch_import {

// The type in which a function of real numbers takes these arguments.
inline DType realType(const Call& call, const std::vector<std::string>& names) {
  const DType type = call.promoted(names);
  return isFloat(type) ? type : DType::F32;
}

inline Array realOperand(Call& call, const std::string& name = "self") {
  return call.operand(name, realType(call, {name}));
}

struct Pair {
  Array first;
  Array second;
};

inline Pair operandsAs(Call& call, DType type, const std::string& first,
                       const std::string& second) {
  return {call.operand(first, type), call.operand(second, type)};
}

inline Pair promotedOperands(Call& call, const std::string& first = "self",
                             const std::string& second = "other") {
  return operandsAs(call, call.promoted({first, second}), first, second);
}

inline Pair realOperands(Call& call, const std::string& first = "self",
                         const std::string& second = "other") {
  return operandsAs(call, realType(call, {first, second}), first, second);
}

// Narrow integers wrap around before they become floats.
inline Array realDifference(Call& call, const std::string& first, const std::string& second) {
  const auto [a, b] = promotedOperands(call, first, second);
  return cast(wrapped(a - b), realType(call, {first, second}));
}

// PyTorch lets a tensor without dimensions be addressed as if it had one.
inline Array withADimension(const Array& x) { return x.rank() == 0 ? reshape(x, {1}) : x; }

template <Function function>
Array ofReal(Call& call) {
  return apply(function, {realOperand(call)});
}

}  // namespace partita::torch_import
