#include "tests/runtime/devices/routes.h"

namespace partita::selftest {

std::vector<Route> attentionRoutes() { return {{"on the CPU", queueInLibrary}}; }

bool takesFp8() { return false; }

}  // namespace partita::selftest
