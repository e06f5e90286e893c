#include "base/checkpoints/output_paths.h"

#include <fstream>

#include "base/checkpoints/lock.h"
#include "base/checkpoints/weight_checkpoint.h"
#include "base/support/error.h"
#include "base/support/text.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// With links resolved and no slash at the end.
fs::path resolved(const fs::path& path) {
  std::error_code ignored;
  const fs::path full = fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  return full.has_filename() ? full : full.parent_path();
}

// Other programs' files have the index's name too.
bool isCheckpoint(const fs::path& folder) {
  std::error_code ignored;
  if (!is_regular_file(folder / kCheckpointIndexFile, ignored)) return false;
  std::string start(100, '\0');
  std::ifstream(folder / kCheckpointIndexFile).read(start.data(), std::ssize(start));
  return start.find(kWeightCheckpointFormat) != std::string::npos;
}

// In a checkpoint's folder.
bool isReserved(const std::string& name) {
  return name == kCheckpointIndexFile || name == kCheckpointLockFile ||
         name.starts_with("shards-") || name.starts_with(".partial-");
}

[[noreturn]] void refusePart(std::string_view flag, const fs::path& output,
                             const fs::path& checkpoint) {
  refuse(flag, " ", printable(output.string()), ": is part of the checkpoint ",
         printable(checkpoint.string()), "; name another place");
}

}  // namespace

bool liesWithin(const fs::path& path, const fs::path& outer) {
  const fs::path sought = resolved(outer);
  std::error_code absent;
  for (fs::path at = resolved(path); !at.empty(); at = at.parent_path()) {
    if (at == sought || fs::equivalent(at, outer, absent)) return true;
    if (!at.has_relative_path()) break;
  }
  return false;
}

void requireApart(std::string_view flag, const fs::path& output, const fs::path& input,
                  std::string_view what) {
  std::error_code absent;
  if (is_other(output, absent) || !liesWithin(output, input)) return;
  refuse(flag, " ", printable(output.string()), ": is ", what, "; name another place");
}

void requireOutsideCheckpoints(std::string_view flag, const fs::path& output) {
  std::error_code ignored;
  // The path may be a link into a checkpoint, and a checkpoint's shards may be a link to elsewhere.
  for (fs::path at : {resolved(output), fs::absolute(output, ignored).lexically_normal()}) {
    for (; at.has_relative_path(); at = at.parent_path()) {
      if (!isReserved(at.filename()) || !isCheckpoint(at.parent_path())) continue;
      refusePart(flag, output, at.parent_path());
    }
  }
}

void requireUnreserved(std::string_view flag, const fs::path& output, const fs::path& checkpoint) {
  if (!liesWithin(output, checkpoint)) return;
  const fs::path within = resolved(output).lexically_relative(resolved(checkpoint));
  if (within == "." || isReserved(*within.begin())) refusePart(flag, output, checkpoint);
}

}  // namespace partita
