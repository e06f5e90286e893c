#include "tools/partita/hub.h"

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "base/support/error.h"
#include "base/support/text.h"

namespace partita::cli {

std::string resolveHubName(const std::string& name, HubFiles files) {
  std::error_code absent;
  if (std::getenv("PARTITA_PYTHON") == nullptr || std::filesystem::exists(name, absent)) {
    return name;
  }
  // In a variable, the name never meets the shell's syntax. Progress goes to standard error.
  setenv("PARTITA_HUB_NAME", name.c_str(), /*replace=*/1);
  const char* word = files == HubFiles::Adapter   ? "adapter"
                     : files == HubFiles::Weights ? "weights"
                                                  : "configs";
  const std::string command = concat(R"(exec "$PARTITA_PYTHON" -P -m partita._hub )", word);
  std::FILE* helper = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  if (helper == nullptr) fail("cannot start Python to download ", printable(name));
  std::string answer;
  for (int letter = 0; (letter = std::fgetc(helper)) != EOF;) answer += static_cast<char>(letter);
  const int status = pclose(helper);
  if (status == 0) return answer;
  if (WIFEXITED(status) && WEXITSTATUS(status) == static_cast<int>(Error::Kind::Refused)) {
    refuse(printable(answer));
  }
  fail("downloading ", printable(name), " failed");
}

}  // namespace partita::cli
