#include "tools/partita/checkpoint/command.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/strategy_file.h"
#include "tools/partita/checkpoint/convert.h"
#include "tools/partita/checkpoint/export.h"
#include "tools/partita/checkpoint/planned_weights.h"
#include "tools/partita/checkpoint/show.h"
#include "tools/partita/print.h"

namespace partita::checkpoint {
namespace {

constexpr const char* kHelp =
    R"(Works with the weight checkpoints that `partita train --save` writes.

Usage:
  partita checkpoint show CKPT [--json]
  partita checkpoint convert CKPT --to STRATEGY_FILE -o NEW [--overwrite]
  partita checkpoint export CKPT -o FOLDER [--dtype f32|bf16|f16]

show lists which stage, layers and slices each rank's file holds.
  --json               Prints one JSON object

convert writes the same state as a job with another plan would have saved it. --resume and --weights
do not need this: they read any layout.
  --to STRATEGY_FILE   What --save-strategy wrote
  -o, --output NEW     A new folder or an empty one
  --overwrite          Lets NEW be an earlier checkpoint, but not CKPT

export writes whole weights under their original names, with a Hugging Face model's configs and
tokenizer files.
  -o, --output FOLDER  A new folder, an empty one or an earlier export
  --dtype TYPE         Converts the floating weights (default: as saved)

Examples:
  partita checkpoint convert checkpoint --to wider.strategy -o wider-checkpoint
  partita checkpoint export checkpoint -o fine-tuned --dtype bf16
)";
constexpr const char* kSeeHelp = "; see `partita checkpoint --help`";

struct Arguments {
  std::string checkpoint;
  std::map<std::string, std::string> flags;
};

Arguments parse(const std::vector<std::string>& words, const std::set<std::string>& known) {
  Arguments arguments;
  bool takesFlags = true;
  for (auto word = words.begin() + 1; word != words.end(); ++word) {
    if (takesFlags && *word == "--") {
      takesFlags = false;
      continue;
    }
    if (!takesFlags || !word->starts_with('-')) {
      if (!arguments.checkpoint.empty()) refuse("unexpected argument ", printable(*word), kSeeHelp);
      arguments.checkpoint = *word;
      continue;
    }
    const size_t equals = word->find('=');
    const std::string spelt = word->substr(0, equals), flag = spelt == "--output" ? "-o" : spelt;
    if (!known.contains(flag)) refuse("unknown option ", printable(spelt), kSeeHelp);
    std::string value;
    if (flag == "--json" || flag == "--overwrite") {
      if (equals != std::string::npos) refuse(flag, " takes no value");
    } else {
      if (equals != std::string::npos) {
        value = word->substr(equals + 1);
      } else if (word + 1 != words.end()) {
        value = *++word;
      }
      if (value.empty() || value.starts_with("--")) refuse(flag, " needs a value");
    }
    if (const auto& first = arguments.flags.emplace(flag, value).first->second; first != value) {
      refuse(flag, " ", printable(value), ": it is also given as ", printable(first));
    }
  }
  if (arguments.checkpoint.empty()) refuse(words[0], " needs a checkpoint", kSeeHelp);
  return arguments;
}

DType parseType(const std::string& text) {
  const std::optional<DType> type = valueNamed<DType>(text);
  if (type && isComputedFloat(*type)) return *type;
  refuse("--dtype ", printable(text), ": give f32, bf16 or f16");
}

void runShow(const Arguments& arguments, std::ostream& out) {
  readOneState(arguments.checkpoint, [&](const CheckpointReader& reader) {
    reader.checkFiles();
    if (arguments.flags.contains("--json")) {
      printJson(out, reader.index());
    } else {
      printListing(out, reader.index());
    }
  });
}

void runConvert(const Arguments& arguments, std::ostream& out) {
  if (!arguments.flags.contains("--to")) refuse("convert needs --to STRATEGY_FILE", kSeeHelp);
  if (!arguments.flags.contains("-o")) refuse("convert needs -o NEW", kSeeHelp);
  const std::string &target = arguments.flags.at("-o"),
                    name = printable(arguments.flags.at("--to"));
  const StrategyFile file = readStrategyFile(arguments.flags.at("--to"));
  // Loading takes only its counts, so its own layouts need not be the program's.
  if (file.mindSpore) {
    refuse(name, ": is MindSpore's, and leaves the ranks to the planner", adviseOnCompleting(name));
  }
  const CheckpointIndex index = convertCheckpoint(arguments.checkpoint, file.plan, name, target,
                                                  arguments.flags.contains("--overwrite"));
  int64_t bytes = 0;
  for (const SavedFile& shard : index.shards) bytes += shard.bytes;
  out << "Wrote " << cli::counted(std::ssize(index.shards), "shard") << " (" << formatBytes(bytes)
      << ") for " << describeDevices(index) << " to " << printable(target) << '\n';
}

void runExport(const Arguments& arguments, std::ostream& out) {
  if (!arguments.flags.contains("-o")) refuse("export needs -o FOLDER", kSeeHelp);
  const std::string& folder = arguments.flags.at("-o");
  ExportOptions options;
  if (arguments.flags.contains("--dtype")) options.type = parseType(arguments.flags.at("--dtype"));
  ExportSummary summary;
  readOneState(arguments.checkpoint,
               [&](CheckpointReader& reader) { summary = exportModel(reader, folder, options); });
  out << "Exported " << cli::counted(summary.tensors, "tensor") << " ("
      << formatBytes(summary.bytes) << ") to " << printable(folder) << '\n';
}

}  // namespace

void runCommand(const std::vector<std::string>& words, std::ostream& out) {
  const auto isHelp = [](const std::string& word) { return word == "--help" || word == "-h"; };
  if (std::any_of(words.begin(), std::ranges::find(words, "--"), isHelp)) {
    out << kHelp;
  } else if (words.empty()) {
    refuse("checkpoint needs a command: show, convert or export", kSeeHelp);
  } else if (words[0] == "show") {
    runShow(parse(words, {"--json"}), out);
  } else if (words[0] == "export") {
    runExport(parse(words, {"-o", "--dtype"}), out);
  } else if (words[0] == "convert") {
    runConvert(parse(words, {"--to", "-o", "--overwrite"}), out);
  } else {
    refuse("unknown command checkpoint ", printable(words[0]),
           "; the commands are show, convert and export");
  }
}

}  // namespace partita::checkpoint
