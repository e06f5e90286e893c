// The README's commands work as they are written.

#include <regex>

#include "tests/tools/partita/command.h"

namespace partita::testing {
namespace {

using Readme = CommandTest;
using ::testing::HasSubstr;

Words commandsIn(const std::string& markdown) {
  std::istringstream lines(markdown);
  Words commands;
  bool isShell = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("```")) {
      isShell = line == "```sh";
    } else if (isShell && !line.empty()) {
      commands.push_back(line);
    }
  }
  return commands;
}

TEST_F(Readme, EveryCommandRuns) {
  create_directory_symlink(inSource("examples"), at("examples"));
  fakeTool("partita", "exec '" PARTITA_PROGRAM "' \"$@\"");
  Words shell = commandLine({});
  shell.back() = "bash";
  const std::string devHelp = Process(at(""), {inSource("tools/dev"), "--help"}).wait().out;
  const std::regex dev("tools/dev ([a-z-]+).*");
  std::string printed;
  for (const std::string& command : commandsIn(readFile(inSource("README.md")))) {
    // These would build and test the tree that is under test.
    if (command == "pip install .") continue;
    // This needs Python and the hub. `tools/dev real-models` runs it.
    if (command.starts_with("partita tune ")) continue;
    if (std::smatch parts; std::regex_match(command, parts, dev)) {
      EXPECT_THAT(devHelp, HasSubstr("\n  " + parts.str(1) + " "));
      continue;
    }
    const Outcome outcome = Process(at(""), shell + Words{"-c", command}).wait();
    ASSERT_EQ(outcome.status, 0) << command << "\n" << outcome.err;
    printed += outcome.out;
  }
  EXPECT_THAT(printed, ::testing::AllOf(HasSubstr("agree"), HasSubstr("output_ids")));
}

TEST_F(Readme, LinksToEveryPageOfTheManual) {
  const std::string readme = readFile(inSource("README.md"));
  for (const auto& page : std::filesystem::directory_iterator(inSource("docs"))) {
    EXPECT_THAT(readme, HasSubstr("(docs/" + page.path().filename().string()));
  }
}

}  // namespace
}  // namespace partita::testing
