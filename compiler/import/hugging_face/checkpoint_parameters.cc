// How a Network's parameters are found in the model's files.

#include "llvm/ADT/StringExtras.h"

#include "base/program/stacked_name.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/hugging_face/network.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/stacked_parameters.h"

namespace partita::hugging_face {
namespace {

std::string describe(const Checkpoint::Entry& entry) {
  return concat(printable(entry.file.string()), ": tensor ", printable(entry.tensor.name));
}

FilePlace placeOf(const Checkpoint::Entry& entry) {
  std::error_code error;
  const std::filesystem::path file = std::filesystem::canonical(entry.file, error);
  if (error) refuse(describe(entry), " cannot be read: ", error.message());
  return {file.string(), entry.tensor.offset};
}

}  // namespace

const Checkpoint::Entry& Network::useStored(const std::string& name, const Shape& shape,
                                            const std::string& twin) {
  const Checkpoint::Entry* entry = checkpoint_.find(name);
  if (!entry && !twin.empty()) entry = checkpoint_.find(twin);
  if (!entry) {
    const bool isOfHead = !name.starts_with(task_.base);
    refuse(checkpoint_.source(), ": has no tensor ", name, ", which ", config_.file(),
           " calls for\n  ",
           isOfHead ? "name another class in `architectures`, or add a fresh head with --num-labels"
                    : "check that the config and the weights belong together");
  }
  used_.insert(entry);
  const StoredTensor& stored = entry->tensor;
  if (!isFloat(stored.type)) {
    refuse(describe(*entry), " is ", nameOf(stored.type), "; use the model's unquantized weights");
  }
  if (stored.shape != shape) {
    refuse(describe(*entry), " has the shape ", toString(stored.shape), ", but ", config_.file(),
           " calls for ", toString(shape));
  }
  return *entry;
}

Value Network::parameter(ir::ParameterSpec spec, const std::string& twin) {
  if (!spec.isFresh && checkpoint_.hasWeights()) {
    const Checkpoint::Entry& entry = useStored(spec.name, spec.shape, twin);
    spec.file = placeOf(entry).file;
    spec.fileType = entry.tensor.type;
    spec.offset = entry.tensor.offset;
  }
  return in(spec.name).parameter(spec);
}

Value Network::buffer(const std::string& name, const Shape& shape) {
  const Value value = parameter({.name = name, .shape = shape, .initializer = Initializer::Zeros});
  if (task_.training) ir::detach(value.getDefiningOp());
  return value;
}

Value Network::stackedParameter(ir::ParameterSpec spec) {
  const StackedName stack = StackedName::of(spec.name, spec.shape);
  std::vector<FilePlace> places;
  if (checkpoint_.hasWeights()) {
    const StoredTensor* first = nullptr;
    for (const std::string& member : stack.members()) {
      const Checkpoint::Entry& entry = useStored(member, stack.memberShape(), "");
      if (!first) first = &entry.tensor;
      if (entry.tensor.type != first->type) {
        refuse(describe(entry), " is ", nameOf(entry.tensor.type), ", but ", printable(first->name),
               " is ", nameOf(first->type), "; save all of a layer's experts in one type");
      }
      spec.fileType = entry.tensor.type;
      places.push_back(placeOf(entry));
    }
  }
  auto op = in(spec.name).parameter(spec).getDefiningOp<ir::ParameterOp>();
  ir::markStacked(op);
  ir::setFilePlaces(op, places);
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
