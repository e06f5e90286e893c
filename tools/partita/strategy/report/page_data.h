#pragma once

#include <string>

#include "strategy/plan/plan.h"

namespace partita::report {

// The JSON that the page's script reads. It is no stable format: a page carries its own script.
std::string pageData(const Plan& plan, const std::string& title);

}  // namespace partita::report
