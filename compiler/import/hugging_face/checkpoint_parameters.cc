// How a Network's parameters are found in the model's files.

#include "llvm/ADT/StringExtras.h"

#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/narrow_parameters.h"
#include "ir/dialect/stacked_parameters.h"

namespace partita::hugging_face {
namespace {

void requireOneType(const Checkpoint::Entry& entry, const Checkpoint::Entry& first) {
  if (entry.tensor.type == first.tensor.type) return;
  refuse(describe(entry), " is ", nameOf(entry.tensor.type), ", but ", printable(first.tensor.name),
         " is ", nameOf(first.tensor.type), "; save all of a layer's experts in one type");
}

}  // namespace

StoredWeight Network::useStored(const std::string& name, const Shape& shape,
                                const std::string& twin) {
  std::optional<StoredWeight> stored = findStored(checkpoint_, name, shape, config_.file());
  if (!stored && !twin.empty()) stored = findStored(checkpoint_, twin, shape, config_.file());
  if (!stored) {
    const bool isOfHead = !name.starts_with(task_.base);
    refuse(checkpoint_.source(), ": has no tensor ", name, ", which ", config_.file(),
           " calls for\n  ",
           isOfHead ? "name another class in `architectures`, or add a fresh head with --num-labels"
                    : "check that the config and the weights belong together");
  }
  used_.insert({stored->values, stored->scales});
  return *stored;
}

Value Network::parameter(ir::ParameterSpec spec, const std::string& twin) {
  if (spec.isFresh || !checkpoint_.hasWeights()) return in(spec.name).parameter(spec);
  const StoredWeight stored = useStored(spec.name, spec.shape, twin);
  spec.file = stored.place.file;
  spec.fileType = stored.type;
  spec.offset = stored.place.offset;
  auto op = in(spec.name).parameter(spec).getDefiningOp<ir::ParameterOp>();
  if (stored.narrow) ir::setNarrow(op, *stored.narrow);
  return op.getResult();
}

Value Network::buffer(const std::string& name, const Shape& shape) {
  const Value value = parameter({.name = name, .shape = shape, .initializer = Initializer::Zeros});
  if (task_.training) ir::detach(value.getDefiningOp());
  return value;
}

Value Network::stackedParameter(ir::ParameterSpec spec) {
  const StackedName stack = StackedName::of(spec.name, spec.shape);
  std::vector<FilePlace> places;
  std::optional<StoredWeight> first;
  if (checkpoint_.hasWeights()) {
    for (const std::string& member : stack.members()) {
      const StoredWeight stored = useStored(member, stack.memberShape(), "");
      places.push_back(stored.place);
      if (!first) {
        first = stored;
        continue;
      }
      requireOneType(*stored.values, *first->values);
      if (!stored.narrow) continue;
      requireOneType(*stored.scales, *first->scales);
      first->narrow->file->scales.push_back(stored.narrow->file->scales.front());
    }
    spec.fileType = first->type;
  }
  auto op = in(spec.name).parameter(spec).getDefiningOp<ir::ParameterOp>();
  ir::markStacked(op);
  ir::setFilePlaces(op, places);
  if (first && first->narrow) ir::setNarrow(op, *first->narrow);
  return op.getResult();
}

Value Network::expertWeights(const std::string& module, const ExpertWeightsSpec& spec) {
  const int64_t count = std::ssize(spec.projections), rows = spec.shape[0], width = spec.shape[1];
  const Shape shape =
      count == 1 ? Shape{spec.experts, rows, width} : Shape{spec.experts, count, rows, width};
  if (const std::string name = module + "." + spec.packedName; checkpoint_.find(name)) {
    const Value packed = parameter(
        {.name = name, .shape = {spec.experts, count * rows, width}, .deviation = deviation_});
    return count == 1 ? packed : in(module).reshape(packed, shape);
  }
  const std::string listed = llvm::join(spec.projections, ",");
  return stackedParameter({.name = concat(module, ".{0..", spec.experts - 1, "}.",
                                          count == 1 ? listed : "{" + listed + "}", ".weight"),
                           .shape = shape,
                           .deviation = deviation_});
}

}  // namespace partita::hugging_face
