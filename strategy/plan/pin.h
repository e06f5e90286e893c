#pragma once

#include <string>
#include <string_view>

#include "strategy/plan/plan.h"

namespace partita {

struct Pin {
  std::string name;  // Of an op or a parameter, or a glob.
  Tuples tuples;
};

// "((2,2),(2,2))", with any spaces, trailing commas or square brackets. One operand's tuple may
// stand alone. A refusal starts with `origin`.
Tuples parseTuples(std::string_view text, const std::string& origin);

// "NAME=((2,2),(2,2))".
Pin parsePin(std::string_view text, const std::string& origin);

// The values of --shard, by name. Refuses two strategies for one name.
std::map<std::string, Tuples> shardsOf(const std::vector<std::string>& pins);

}  // namespace partita
