#include "runtime/cli/program.h"

int main(int argc, char** argv) {
  namespace runtime = partita::runtime;
  return runtime::partitaProgramMain(argc, argv, runtime::runStep, runtime::kManifestChecksum);
}
