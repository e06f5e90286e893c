#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace partita::runtime {

// The words before the program's name, alike for Open MPI 4 and 5. It also sets defaults in this
// process's environment, which mpirun inherits.
std::vector<std::string> prepareMpirun(int64_t ranks, const std::filesystem::path& sessionFolder);

}  // namespace partita::runtime
