#include "compiler/import/torch/memory/memory.h"

#include "base/support/text.h"

namespace partita::torch_import {

constexpr const char* kHiddenView =
    "a view from einsum, meshgrid, broadcast_tensors, conj or view_as_real";

Tensor* Memory::own(const Array& value, const TensorType* recorded) {
  Tensor& tensor = tensors_.emplace_back(Tensor{.value = value, .recorded = recorded});
  tensor.owner = &tensor;
  return &tensor;
}

Tensor* Memory::viewOf(Tensor* base, View view, bool isDetached) {
  return &tensors_.emplace_back(Tensor{base, base->owner, std::move(view), isDetached, {}, -1});
}

void Memory::mayShare(Tensor* made, Tensor* base) {
  if (base == nullptr) return;
  made->hiddenBase = base->owner;
  made->hiddenWrites = base->owner->writes;
}

Array Memory::read(Tensor* tensor) {
  Tensor* const owner = tensor->owner;
  if (owner->hiddenBase != nullptr && owner->hiddenBase->writes != owner->hiddenWrites) {
    refuse("reads ", kHiddenView, " after its operand has changed; clone the view first");
  }
  if (owner->load) {
    owner->value = owner->load();
    owner->load = nullptr;
  }
  std::vector<Tensor*> stale;
  for (Tensor* one = tensor; one->writes != owner->writes; one = one->base) stale.push_back(one);
  for (Tensor* one : llvm::reverse(stale)) {
    const Array& base = one->base->value;
    one->value = look(one->view, one->isDetached ? gradients_.stopped(base) : base);
    one->writes = owner->writes;
  }
  return tensor->value;
}

void Memory::write(Tensor* tensor, Array values, bool isRecorded) {
  if (tensor->owner->hiddenBase != nullptr) refuse("writes to ", kHiddenView, "; clone it first");
  const Array old = read(tensor);
  if (values.shape != old.shape || values.type != old.type) {
    refuse("writes ", nameOf(values.type), toString(values.shape), " over ", nameOf(old.type),
           toString(old.shape));
  }
  if (values.value == old.value) return;
  // Nothing changes until every step has succeeded.
  std::vector<Array> stages = {isRecorded ? values : gradients_.inPlaceOf(old, values)};
  for (const Tensor* one = tensor; one->base != nullptr; one = one->base) {
    const Array& base = one->base->value;
    values = stages.back();
    if (one->isDetached) values = gradients_.inPlaceOf(look(one->view, base), values);
    stages.push_back(writeThrough(one->view, base, values));
  }
  const int64_t writes = tensor->owner->writes + 1;
  for (const Array& stage : stages) {
    tensor->value = stage;
    tensor->writes = writes;
    tensor = tensor->base;
  }
}

}  // namespace partita::torch_import
