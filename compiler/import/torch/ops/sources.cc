// Ops whose results follow from shapes and numbers. Large ones stay iotas and broadcasts.

#include <cmath>

#include "base/support/text.h"
#include "compiler/import/torch/ops/ops.h"
#include "ir/dialect/types.h"

namespace partita::torch_import {
namespace {

Array filledWith(Call& call, const Array& value) {
  call.ignore({"self", "size", "stride", "physical_layout"});
  return broadcast(value, call.shape());
}

template <int number>
Array filled(Call& call) {
  return filledWith(call, Array{&call.builder(), call.type()}.scalar(number));
}

Array full(Call& call) {
  const char* name = call.has("value") ? "value" : call.has("s") ? "s" : "fill_value";
  return filledWith(call, call.operand(name, call.type()));
}

int64_t lengthOf(const Call& call) {
  if (call.shape().size() != 1) refuse("its result is no vector");
  return call.shape().front();
}

// PyTorch works these out in doubles, and rounds each once.
Array tabulated(Call& call, llvm::function_ref<double(int64_t)> valueAt) {
  if (lengthOf(call) > KnownValues::kAffordable) {
    refuse("has more than ", KnownValues::kAffordable, " elements");
  }
  ir::Tensor table = ir::Tensor::zeros(ir::computeTypeFor(call.type()), call.shape());
  for (int64_t at = 0; at < table.size(); ++at) {
    table.values[at] = ir::realAs(call.type(), valueAt(at));
  }
  return Array::of(call.builder(), call.type(), table);
}

Array range(Call& call) {
  call.ignore({"end"});
  const double start = call.real("start", 0), step = call.real("step", 1);
  const bool isWhole = start == std::trunc(start) && step == std::trunc(step);
  if (isFloat(call.type()) && !isWhole) {
    return tabulated(call, [&](int64_t at) { return start + step * at; });
  }
  if (!isWhole) refuse("a range of integers needs a whole start and step");
  Array steps = positions(call.builder(), lengthOf(call));
  if (step != 1) steps = steps * call.operand("step", DType::I64);
  if (start != 0) steps = steps + call.operand("start", DType::I64);
  return cast(steps, call.type());
}

template <bool isOfPowers>
Array spaced(Call& call) {
  call.ignore({"steps"});
  const auto end = [&](const char* name) {
    return isOfPowers || isFloat(call.type()) ? call.real(name) : std::trunc(call.real(name));
  };
  const double first = end("start"), last = end("end");
  const double base = isOfPowers ? call.real("base", 10) : 0;
  const int64_t count = lengthOf(call);
  const double step = (last - first) / std::max<int64_t>(count - 1, 1);
  return tabulated(call, [&](int64_t at) {
    const double place =
        at < count / 2 || count == 1 ? first + step * at : last - step * (count - 1 - at);
    return isOfPowers ? std::pow(base, place) : place;
  });
}

Array identity(Call& call) {
  const int64_t rows = call.integer("n");
  return cast(apply(Function::Equal, {positions(call.builder(), rows, 1),
                                      positions(call.builder(), call.integer("m", rows))}),
              call.type());
}

template <bool isUpper>
Array triangleIndices(Call& call) {
  const Shape matrix = checkedShape({call.integer("row"), call.integer("col")});
  if (elementCount(matrix) > KnownValues::kAffordable) {
    refuse("its matrix has more than ", KnownValues::kAffordable, " elements");
  }
  const int64_t offset = call.integer("offset", 0);
  Dims rows, columns;
  for (int64_t at = 0; at < elementCount(matrix); ++at) {
    const int64_t row = at / matrix[1], column = at % matrix[1];
    if (isUpper ? column - row < offset : column - row > offset) continue;
    rows.push_back(row);
    columns.push_back(column);
  }
  llvm::append_range(rows, columns);
  return cast(integers(call.builder(), {2, std::ssize(columns)}, rows), call.type());
}

}  // namespace

Translations sourceOps() {
  Translations ops = {{"arange", range},
                      {"linspace.default", spaced<false>},
                      {"logspace.default", spaced<true>},
                      {"eye", identity},
                      {"tril_indices", triangleIndices<false>},
                      {"triu_indices", triangleIndices<true>}};
  // What PyTorch leaves uninitialised is zero.
  for (const char* name : {"zero", "zeros", "zeros_like", "new_zeros", "empty", "empty_like",
                           "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}) {
    ops[name] = filled<0>;
  }
  for (const char* name : {"ones", "ones_like", "new_ones"}) ops[name] = filled<1>;
  for (const char* name : {"fill", "full", "full_like", "new_full", "scalar_tensor"}) {
    ops[name] = full;
  }
  return ops;
}

}  // namespace partita::torch_import
