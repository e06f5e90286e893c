#pragma once

#include <span>
#include <string_view>

namespace partita::runtime {

class Call;

struct Verb {
  std::string_view name;
  void (*serve)(Call& call);
};

std::span<const Verb> trainingVerbs();
std::span<const Verb> generationVerbs();

}  // namespace partita::runtime
