#pragma once

// The files of page/, which embed.cmake puts into the program.

namespace partita::report {

extern const char kHtml[];
extern const char kStyle[];
extern const char kScript[];

}  // namespace partita::report
