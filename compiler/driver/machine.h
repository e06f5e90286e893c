#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "strategy/options/options.h"

namespace partita {

// The files that come with this code, which lies in <prefix>/bin or, as a library, in <prefix>/lib.
struct Installation {
  std::filesystem::path prefix;

  static Installation ofThisProcess();

  // What every compiled folder gets a copy of; one for CUDA gets the second on top.
  std::filesystem::path folderTemplate() const { return prefix / "share/partita/folder"; }
  std::filesystem::path cudaTemplate() const { return prefix / "share/partita/folder-cuda"; }
  std::filesystem::path prebuiltRuntime() const { return prefix / "lib/partita"; }
  // The program that times this machine for `partita calibrate`.
  std::filesystem::path probe(Target target) const {
    return prefix / "libexec/partita" / (std::string("partita-probe-") + nameOf(target));
  }
  bool has(Target target) const;
  // What its nvcc builds for; empty if it cannot be asked.
  std::set<int> cudaArchs() const;
};

struct Gpu {
  std::string name;
  int arch = 0;  // 90 for sm_90.
  int64_t memoryBytes = 0;
};

// None if there is no driver, or CUDA_VISIBLE_DEVICES hides them all.
std::vector<Gpu> findGpus();

}  // namespace partita
