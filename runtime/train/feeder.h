#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/core/device.h"
#include "runtime/core/ranks.h"
#include "runtime/train/batch_format.h"

namespace partita::runtime {

// Turns the ranks' shares of a batch into their slices of the step's inputs. Only elements that
// another rank needs are sent, so plain data parallelism sends nothing.
class Feeder {
 public:
  // `ranks` outlives it.
  Feeder(const Ranks& ranks, const BatchFormat& format, const Manifest& manifest);

  // Collective. The copies to the device are only queued.
  void feed(const Examples& share, Device& device, std::byte* activations) const;

 private:
  // In bytes. A slice is row-major and the shares are in order, so it is their pieces end to end.
  struct Routes {
    std::vector<std::pair<int, std::vector<Range>>> sent;  // To a rank, of this rank's share.
    std::vector<std::pair<int, int64_t>> received;
    int64_t sliceBytes = 0, sliceOffset = 0;
  };

  Routes routesOf(const Column& column, const BatchFormat& format, const Manifest& manifest) const;

  const Ranks& ranks_;
  std::vector<Routes> routes_;
};

}  // namespace partita::runtime
