#include "runtime/core/weights/save_room.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <list>
#include <numeric>

#include "base/support/text.h"

namespace partita::runtime {
namespace {

namespace fs = std::filesystem;

// Holds room on a disk until it is destroyed, or its process ends.
class Reservation {
 public:
  Reservation(const fs::path& folder, int64_t bytes) {
    std::string name = folder / ".partial-XXXXXX";
    descriptor_ = mkostemp(name.data(), O_CLOEXEC);
    if (descriptor_ < 0 || unlink(name.c_str()) != 0 || fallocate(descriptor_, 0, 0, bytes) != 0) {
      code_ = errno;
    }
  }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  // Null if there is room, or the file system cannot reserve any.
  const char* shortage() const {
    return code_ == ENOSPC || code_ == EDQUOT || code_ == EFBIG ? std::strerror(code_) : nullptr;
  }

 private:
  int descriptor_ = -1, code_ = 0;
};

}  // namespace

void requireRoom(const Ranks& ranks, const fs::path& checkpoint, const fs::path& trials,
                 const SaveSizes& sizes) {
  const std::vector<int64_t> all = ranks.gatherAll({sizes.own});
  const int64_t total = std::reduce(all.begin(), all.end());
  int64_t second = sizes.repeats ? std::max<int64_t>(total - sizes.replaced, 0) : 0;
  ranks.broadcast(&second, sizeof(second));
  const auto refuseFor = [&](const std::string& cause) {
    refuse(printable(checkpoint.string()), ": has no room for the run's checkpoints, which need ",
           total + second, " bytes",
           second > 0 ? " because each stays until the next is whole: " : ": ", cause,
           "; free some space, or save elsewhere");
  };
  ranks.together([&] {
    if (!ranks.isRoot()) return;
    std::error_code unknown;
    const fs::space_info disk = fs::space(trials, unknown);
    if (unknown || disk.capacity == 0 || disk.available >= static_cast<uintmax_t>(total + second)) {
      return;
    }
    refuseFor(concat(std::strerror(ENOSPC), " (", disk.available, " bytes are free)"));
  });
  // Only trying shows a quota. All ranks hold their room at once.
  std::list<Reservation> held;
  ranks.together([&] {
    const double share = static_cast<double>(second) / static_cast<double>(total);
    for (const double part : {1.0, share}) {
      const auto bytes = static_cast<int64_t>(part * static_cast<double>(sizes.own));
      if (bytes == 0) continue;
      if (const char* cause = held.emplace_back(trials, bytes).shortage()) refuseFor(cause);
    }
  });
  held.clear();
  ranks.barrier();
}

}  // namespace partita::runtime
