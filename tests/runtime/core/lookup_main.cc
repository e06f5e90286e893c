// One executable serves every mesh, so its manifest's checksum lies in a file beside it.

#include <filesystem>
#include <fstream>

#include "runtime/cli/program.h"

int main(int argc, char** argv) {
  uint32_t checksum = 0;
  std::ifstream(std::filesystem::path(argv[0]).replace_filename("checksum")) >> checksum;
  return partita::runtime::partitaProgramMain(argc, argv, partita::runtime::runStep, checksum);
}
