#include "tests/runtime/devices/routes.h"

namespace partita::selftest {

std::vector<Route> attentionRoutes() { return {{"on the CPU", queueInLibrary}}; }

}  // namespace partita::selftest
