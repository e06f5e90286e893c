#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>

#include "runtime/cli/program.h"

namespace {

// By default OpenMP's idle threads spin for milliseconds, which starves any other job on the same
// cores, and with it their own team. The library reads its settings only as it is loaded.
[[maybe_unused]] void restartWithShortSpins(char** argv) {
  if (std::getenv("GOMP_SPINCOUNT") || std::getenv("OMP_WAIT_POLICY")) return;
  if (setenv("GOMP_SPINCOUNT", "5000", 0) != 0) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel hands the path over.
  execv(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv);
}

}  // namespace

int main(int argc, char** argv) {
#ifdef PARTITA_USES_OPENMP
  restartWithShortSpins(argv);
#endif
  namespace runtime = partita::runtime;
  return runtime::partitaProgramMain(argc, argv, runtime::runStep, runtime::kManifestChecksum);
}
