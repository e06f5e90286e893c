#pragma once

// A compiled folder's launches.json: what each statement of the step does, for profiles.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

constexpr const char* kLaunchListName = "launches.json";

// A time of 0 is unknown.
struct ListedLaunch {
  std::string name;
  std::string kind;
  double bytes = 0;
  double flops = 0;  // Of products.
  // The longer of its bytes at a copy's rate and its products at the data sheet's.
  double rooflineSeconds = 0;
  double predictedSeconds = 0;
  int64_t turns = 1;  // Times a step; 0 if only an evaluation runs it.
};

// By stage, and then by the number that the step announces.
using LaunchList = std::vector<std::vector<ListedLaunch>>;

std::string toJson(const LaunchList& launches);
// `file` names the text in errors.
LaunchList parseLaunchList(std::string_view json, const std::string& file);

}  // namespace partita
