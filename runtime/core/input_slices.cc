#include "runtime/core/input_slices.h"

#include <utility>

#include "base/layout/box_copy.h"
#include "runtime/core/input_checks.h"
#include "runtime/core/inputs.h"

namespace partita::runtime {

InputSlices::InputSlices(LoadedStep& loaded, const std::vector<LentTensor>& tensors)
    : loaded_(&loaded) {
  const Manifest& manifest = loaded.manifest();
  for (const LentTensor& given : tensors) {
    if (const ProgramInput* input = findTensor(manifest.inputs, given.name);
        input && input->neutral && !hides_) {
      hides_ = mayHide(*input, convertInput(given.copy(), input->tensor.type).bytes);
    }
    const ProgramInput* own = findTensor(loaded.ownStage().inputs, given.name);
    if (!own) continue;
    const PlacedTensor& input = own->tensor;
    const auto place = static_cast<int>(manifest.rankInStage(loaded.rank()));
    Entry& entry = entries_.emplace_back(&input, localSlice(manifest.mesh, input, place));
    // A caller's bools may be any bytes.
    if (given.type == input.type && given.type != DType::Bool &&
        suitsDirectCopies(loaded.device(), entry.slice)) {
      entry.whole = given.bytes;
      continue;
    }
    const int64_t count = entry.slice.count(), width = byteWidth(given.type);
    HostTensor part = {given.name, given.type, {count}, std::vector<std::byte>(count * width)};
    extractBox(entry.slice.factors, entry.slice.box, width, given.bytes.data(), part.bytes.data());
    entry.dense = convertInput(std::move(part), input.type).bytes;
  }
}

void InputSlices::lend() {
  for (Entry& entry : entries_) {
    const auto piece = pieceOf(entry.slice, byteWidth(entry.input->type), entry.whole);
    if (loaded_->loans().lendInput(*entry.input, piece)) entry.whole = {};
  }
}

void InputSlices::upload() {
  Device& device = loaded_->device();
  for (Entry& entry : entries_) {
    std::byte* target = loaded_->activations() + entry.input->offset;
    if (const std::vector<std::byte> dense = std::exchange(entry.dense, {}); !dense.empty()) {
      device.upload(target, dense.data(), std::ssize(dense));
    }
    const std::span<const std::byte> whole = std::exchange(entry.whole, {});
    if (whole.empty()) continue;
    forEachRunBelow(entry.slice, byteWidth(entry.input->type), std::ssize(whole),
                    [&](int64_t inWhole, int64_t inSlice, int64_t bytes) {
                      device.upload(target + inSlice, &whole[inWhole], bytes);
                    });
  }
  loaded_->setMasksNothing(!hides_);
}

void InputSlices::download() {
  for (Entry& entry : entries_) {
    if (!entry.dense.empty() || entry.slice.count() == 0) continue;
    entry.dense.resize(entry.slice.count() * byteWidth(entry.input->type));
    loaded_->device().download(entry.dense.data(), loaded_->activations() + entry.input->offset,
                               std::ssize(entry.dense));
  }
}

}  // namespace partita::runtime
