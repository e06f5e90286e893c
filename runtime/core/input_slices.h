#pragma once

#include <cstddef>
#include <vector>

#include "runtime/core/loaded_step.h"
#include "runtime/core/whole_tensors.h"

namespace partita::runtime {

// One rank's slices of a step's inputs. Making them does not touch the device, so that a refusal
// changes nothing. No call communicates.
class InputSlices {
 public:
  // The tensors are whole and of their inputs' sizes, and must last until `upload`. Any that is no
  // input is passed over. Refuses a value that its input's type cannot hold.
  InputSlices(LoadedStep& loaded, const std::vector<LentTensor>& tensors);

  // Has the next step read them where they lie, as far as it can. `upload` then copies the rest.
  void lend();
  // From then on only the device has them, so a second call copies nothing.
  void upload();
  // Takes them back from the device, for an `upload` after others have taken their place.
  void download();

 private:
  struct Entry {
    const PlacedTensor* input;
    Slice slice;
    std::span<const std::byte> whole;  // Empty unless the device is to read from there.
    std::vector<std::byte> dense;
  };

  LoadedStep* loaded_;
  std::vector<Entry> entries_;
  bool hides_ = false;
};

}  // namespace partita::runtime
