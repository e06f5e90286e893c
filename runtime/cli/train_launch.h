#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace partita::runtime {

// launchRanks for `train`. mpirun may crash when its standard output closes, before the ranks have
// saved. So this process passes that output on, and stops the job in good order if it cannot.
int launchTraining(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                   int64_t ranks);

}  // namespace partita::runtime
