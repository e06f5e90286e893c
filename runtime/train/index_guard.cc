#include "runtime/train/index_guard.h"

#include <algorithm>

#include "base/tensors/convert.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {

void IndexGuard::check(TrainingSession& session, const std::vector<LentTensor>& batch,
                       const InputSlices& slices) {
  decltype(trusted_) wider;
  for (const LentTensor& input : batch) {
    if (isFloat(input.type) || input.type == DType::Bool || input.bytes.empty()) continue;
    const std::optional<int64_t> table = smallestTable(session.loaded().manifest(), input.name);
    if (!table) continue;
    std::vector<int64_t> values(elementCount(input.shape));
    // A value that does not fit has been refused already.
    static_cast<void>(convertElements(input.type, input.bytes.data(), DType::I64, values.data(),
                                      std::ssize(values)));
    const auto [least, greatest] = std::ranges::minmax(values);
    const auto [low, high] = trusted_.try_emplace(input.name, 0, *table - 1).first->second;
    if (least < low || greatest > high) {
      wider[input.name] = {std::min(least, low), std::max(greatest, high)};
    }
  }
  if (wider.empty()) return;
  session.checkLookups(slices);
  for (const auto& [name, range] : wider) trusted_[name] = range;
}

}  // namespace partita::runtime
