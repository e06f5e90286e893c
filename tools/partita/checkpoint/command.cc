#include "tools/partita/checkpoint/command.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "strategy/formats/strategy_file.h"
#include "tools/partita/checkpoint/convert.h"
#include "tools/partita/checkpoint/export.h"
#include "tools/partita/checkpoint/planned_weights.h"
#include "tools/partita/checkpoint/show.h"
#include "tools/partita/commands.h"
#include "tools/partita/print.h"

namespace partita::checkpoint {
namespace {

using cli::Commands, cli::Flags, cli::Text;

struct Arguments {
  std::string checkpoint, strategyFile, output;
  bool json = false, overwrite = false;
  ExportOptions exporting;
};

void declare(Commands& commands, Arguments& arguments) {
  const auto add = [&](Text name, Text summary, Text example) {
    CLI::App& command = commands.add(name, summary, example);
    Commands::addOperand(command, "CKPT", "What `partita train --save` wrote",
                         arguments.checkpoint);
    return Flags(command, "Options");
  };
  const auto takeOutput = [&arguments](Text text) { arguments.output = text; };

  add("show", "Lists which stage, layers and slices each rank's file holds", "checkpoint")
      .toggle("--json", "Prints one JSON object", [&arguments] { arguments.json = true; });

  Flags convert = add("convert", "Writes the same state as a job with another plan would have",
                      "checkpoint --to wider.strategy -o wider-checkpoint");
  convert.once("--to", "STRATEGY_FILE", "What --save-strategy wrote",
               [&arguments](Text text) { arguments.strategyFile = text; });
  convert.once("-o,--output", "NEW", "A new folder or an empty one", takeOutput);
  convert.toggle("--overwrite", "Lets NEW be an earlier checkpoint, but not CKPT",
                 [&arguments] { arguments.overwrite = true; });

  Flags exporting =
      add("export", "Writes whole weights with any configs and tokenizer, or an adapter",
          "checkpoint -o fine-tuned --dtype bf16");
  exporting.once("-o,--output", "FOLDER", "A new folder, an empty one or an earlier export",
                 takeOutput);
  const Syntax<v1::ElementType> types = syntax::computeType();
  exporting.once("--dtype", types.spelling.placeholder,
                 "Converts the floating weights (default: as saved)",
                 [&arguments, types](Text text) {
                   arguments.exporting.type = static_cast<DType>(cli::valueIn(types, text));
                 });
  exporting.toggle("--merge", "Adds an adapter to its base, and writes the whole model",
                   [&arguments] { arguments.exporting.merges = true; });
  exporting.once("--base", "FOLDER", "Where that base is, if it has moved",
                 [&arguments](Text text) { arguments.exporting.base = text; });
}

void runShow(const Arguments& arguments, std::ostream& out) {
  readOneState(arguments.checkpoint, [&](const CheckpointReader& reader) {
    reader.checkFiles();
    if (arguments.json) {
      printJson(out, reader.index());
    } else {
      printListing(out, reader.index());
    }
  });
}

void runConvert(const Arguments& arguments, std::ostream& out) {
  const std::string &target = arguments.output, name = printable(arguments.strategyFile);
  const StrategyFile file = readStrategyFile(arguments.strategyFile);
  // Loading takes only its counts, so its own layouts need not be the program's.
  if (file.mindSpore) {
    refuse(name, ": is MindSpore's, and leaves the ranks to the planner", adviseOnCompleting(name));
  }
  const CheckpointIndex index =
      convertCheckpoint(arguments.checkpoint, file.plan, name, target, arguments.overwrite);
  int64_t bytes = 0;
  for (const SavedFile& shard : index.shards) bytes += shard.bytes;
  out << "Wrote " << cli::counted(std::ssize(index.shards), "shard") << " (" << formatBytes(bytes)
      << ") for " << describeDevices(index) << " to " << printable(target) << '\n';
}

void runExport(const Arguments& arguments, std::ostream& out) {
  const std::string& folder = arguments.output;
  ExportSummary summary;
  readOneState(arguments.checkpoint, [&](CheckpointReader& reader) {
    summary = exportModel(reader, folder, arguments.exporting);
  });
  out << "Exported " << cli::counted(summary.tensors, "tensor") << " ("
      << formatBytes(summary.bytes) << ") to " << printable(folder) << '\n';
}

}  // namespace

void runCommand(const std::vector<std::string>& words, std::ostream& out) {
  Commands commands("partita checkpoint",
                    "Works with the weight checkpoints that `partita train --save` writes.",
                    "--resume and --weights need no conversion: they read any layout.");
  Arguments arguments;
  declare(commands, arguments);
  if (const std::optional<std::string> help = commands.parse(words)) {
    out << *help;
    return;
  }
  commands.require(arguments.checkpoint, "a checkpoint");
  if (commands.chosen() == "show") return runShow(arguments, out);
  if (commands.chosen() == "convert")
    commands.require(arguments.strategyFile, "--to STRATEGY_FILE");
  commands.require(arguments.output, "-o, with the folder to write");
  commands.chosen() == "convert" ? runConvert(arguments, out) : runExport(arguments, out);
}

}  // namespace partita::checkpoint
