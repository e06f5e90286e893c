#pragma once

#include <string>

#include "strategy/plan/plan.h"

namespace partita {

// One HTML page that needs no other file. It shows what the plan has, and says what it lacks. The
// title and the plan's names may hold any bytes.
std::string renderReport(const Plan& plan, const std::string& title);

}  // namespace partita
