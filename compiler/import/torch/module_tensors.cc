#include "compiler/import/torch/module_tensors.h"

#include "llvm/ADT/StringExtras.h"

#include "base/support/text.h"
#include "ir/dialect/annotations.h"
#include "ir/dialect/types.h"
#include "ir/dialect/weight_notes.h"

namespace partita::torch_import {
namespace {

using Use = ImportedTensor::Use;

// For --random-weights. A variance or a norm's scale must not be drawn around zero.
Initializer initializerOf(const StoredTensor& tensor) {
  const std::string& name = tensor.names.front();
  if (!isFloat(tensor.type) || name.ends_with("bias") || name.ends_with("running_mean")) {
    return Initializer::Zeros;
  }
  return tensor.shape.size() > 1 ? Initializer::Normal : Initializer::Ones;
}

// Gives each parameter the place of its values.
class Placer {
 public:
  explicit Placer(TorchImport& result) : result_(result) {}

  FilePlace place(const StoredTensor& tensor) {
    if (!tensor.place) {
      result_.heldWeights.push_back({*tensor.bytes, tensor.owner});
      return {kHeldWeightsFile, std::exchange(held_, held_ + std::ssize(*tensor.bytes))};
    }
    if (tensor.strides.empty()) return *tensor.place;
    if (!result_.scratch) result_.scratch = std::make_shared<TemporaryFolder>();
    const auto file = absolute(result_.scratch->path()) / concat("reordered_", reordered_++);
    std::string copy;
    writeFileAtomically(file, tensor.rowMajorBytes(copy));
    return {file.string(), 0};
  }

 private:
  TorchImport& result_;
  int64_t held_ = 0, reordered_ = 0;
};

}  // namespace

ModuleTensors::ModuleTensors(const std::vector<StoredTensor>& stored,
                             const std::set<size_t>& changing, const Call::Context& context,
                             Memory& memory)
    : stored_(stored),
      changing_(changing),
      context_(context),
      memory_(memory),
      entries_(stored.size()) {
  for (auto [index, tensor] : llvm::enumerate(stored)) {
    for (const std::string& name : tensor.names) {
      if (!places_.emplace(name, index).second) refuse("two tensors are named ", printable(name));
    }
  }
}

Tensor* ModuleTensors::declare(const InputRole& role, const TensorType& recorded) {
  const auto place = places_.find(role.name);
  if (place == places_.end()) {
    Tensor* absent = memory_.own({}, &recorded);
    absent->load = [&]() -> Array {
      elementTypeOf(recorded.scalarType);
      refuse("the program comes without its tensor ", printable(role.name));
    };
    return absent;
  }
  Entry& entry = entries_[place->second];
  entry.isParameter |= role.kind == InputRole::Kind::Parameter;
  if (role.isSaved) entry.savedNames.push_back(role.name);
  if (entry.tensor == nullptr) {
    entry.tensor = memory_.own({}, &recorded);
    entry.tensor->isOfModule = true;
    entry.tensor->load = [this, index = place->second] { return load(index); };
  }
  return entry.tensor;
}

Tensor* ModuleTensors::find(const std::string& name) const {
  const auto place = places_.find(name);
  return place == places_.end() ? nullptr : entries_[place->second].tensor;
}

bool ModuleTensors::isTrained(size_t index) const {
  return context_.training && entries_[index].isParameter && stored_[index].isTrained;
}

// The compiler learns from the values of masks and indices. Saved floats stay loadable.
bool ModuleTensors::isConstant(size_t index) const {
  const StoredTensor& tensor = stored_[index];
  const Entry& entry = entries_[index];
  return tensor.bytes && !entry.isParameter && !changing_.contains(index) &&
         (entry.savedNames.empty() || !isFloat(tensor.type)) &&
         elementCount(tensor.shape) <= KnownValues::kCheap;
}

ir::Tensor ModuleTensors::fold(size_t index) {
  const StoredTensor& tensor = stored_[index];
  if (!tensor.bytes || isTrained(index) || changing_.contains(index)) {
    refuse("needs the values of ", printable(tensor.names.front()), " when compiling, but ",
           tensor.bytes ? "they change" : "it is on the meta device");
  }
  entries_[index].isFolded = true;
  std::string copy;
  return ir::decodeTensor(tensor.type, tensor.shape, tensor.rowMajorBytes(copy));
}

Array ModuleTensors::load(size_t index) {
  const StoredTensor& tensor = stored_[index];
  const std::string& name = tensor.names.front();
  if (!tensor.fault.empty()) refuse("the tensor ", printable(name), " ", tensor.fault);
  ir::Builder& builder = context_.builder;
  Array empty = Array::empty(builder, tensor.type, tensor.shape);
  if (empty.size() == 0) return empty;
  if (isConstant(index)) return Array::of(builder, tensor.type, fold(index));

  const mlir::Value parameter = entries_[index].source =
      builder.parameter({.name = name,
                         .shape = tensor.shape,
                         .fileType = tensor.type,
                         .initializer = initializerOf(tensor)});
  context_.known.addParameter(parameter, [this, index] { return fold(index); });
  if (context_.training) {
    auto op = parameter.getDefiningOp<ir::ParameterOp>();
    if (!isTrained(index)) ir::detach(op);
    ir::setModuleNames(op, tensor.names);
  }
  return empty.with(parameter);
}

std::set<size_t> ModuleTensors::findMistaken() const {
  std::set<size_t> mistaken;
  for (auto [index, entry] : llvm::enumerate(entries_)) {
    if (entry.isWritten() && entry.isFolded) mistaken.insert(index);
  }
  return mistaken;
}

// A tie is one tensor under two names. Two tensors on the same memory would drift apart here.
void ModuleTensors::refuseSharedMemory() const {
  std::multimap<const char*, size_t> byStart;
  for (auto [index, entry] : llvm::enumerate(entries_)) {
    const auto& bytes = stored_[index].bytes;
    if (bytes && (entry.source || entry.isFolded)) byStart.emplace(bytes->data(), index);
  }
  const auto changes = [&](size_t index) {
    return isTrained(index) || entries_[index].isWritten();
  };
  for (auto own = byStart.begin(); own != byStart.end(); ++own) {
    const auto end = byStart.lower_bound(own->first + stored_[own->second].bytes->size());
    for (auto other = std::next(own); other != end; ++other) {
      if (!changes(own->second) && !changes(other->second)) continue;
      refuse(printable(stored_[own->second].names.front()), " and ",
             printable(stored_[other->second].names.front()),
             " share memory and one of them changes; tie them as one tensor, or clone one");
    }
  }
}

void ModuleTensors::addState() {
  refuseSharedMemory();
  if (!context_.training) return;
  for (auto [index, entry] : llvm::enumerate(entries_)) {
    if (!entry.isWritten()) continue;
    const std::string& name = stored_[index].names.front();
    if (isTrained(index)) {
      refuse("the call changes the trained parameter ", printable(name),
             " in place; change it between steps, or make it a buffer");
    }
    entry.source.getDefiningOp<ir::ParameterOp>().setRole(WeightRole::Statistic);
    const Array next = memory_.read(entry.tensor);
    context_.builder.output(ir::kNextPrefix.str() + name, next.value, ir::dtypeOf(next.value));
  }
}

void ModuleTensors::finish(mlir::ModuleOp graph, TorchImport& result) const {
  for (auto [tensor, entry] : llvm::zip(stored_, entries_)) {
    result.tensors.push_back({tensor.names, entry.isFolded ? Use::Constant : Use::Unused});
  }
  Placer placer(result);
  std::vector<std::string> carried;
  for (ir::ParameterOp op : ir::bodyOf(graph).getOps<ir::ParameterOp>()) {
    const std::string name = ir::nameOf(op);
    const size_t index = places_.at(name);
    const Entry& entry = entries_[index];
    if (entry.isWritten() && !context_.training) carried.push_back(printable(name));
    result.tensors[index].use = entry.isWritten() ? Use::State : Use::Parameter;
    if (entry.savedNames != std::vector{name}) result.moduleNames[name] = {entry.savedNames};
    if (!stored_[index].bytes) continue;
    const FilePlace place = placer.place(stored_[index]);
    op.setFile(place.file);
    op.setOffset(place.offset);
  }
  if (!carried.empty()) {
    refuse("each call changes ", llvm::join(carried, ", "), ", on which the next call's results ",
           "depend, and only a training step keeps state; call model.eval() first, or pass the ",
           "state in and return it");
  }
  if (!context_.training) return;
  std::map<std::string, std::string> unused;
  for (auto [tensor, entry] : llvm::zip(result.tensors, entries_)) {
    if (!entry.isParameter || tensor.use == Use::Parameter || tensor.use == Use::State) continue;
    for (const std::string& name : tensor.names) unused[name];
  }
  ir::setAbsentParameters(graph, unused);
}

}  // namespace partita::torch_import
