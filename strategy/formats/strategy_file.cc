#include "strategy/formats/strategy_file.h"

#include <algorithm>

#include "base/support/error.h"
#include "base/support/files.h"
#include "base/support/text.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/formats/json_form.h"
#include "strategy/formats/json_value.h"

namespace partita {
namespace {

// Protobuf makes some message of most bytes, so a checkpoint is known by most of its first field,
// and damage there still leaves it to the reader that has a checksum.
bool resemblesCheckpoint(std::string_view bytes) {
  constexpr std::string_view kStart = "\n\x10partita.strategy";
  const size_t compared = std::min(bytes.size(), kStart.size());
  size_t equal = 0;
  for (size_t at = 0; at < compared; ++at) equal += bytes[at] == kStart[at] ? 1 : 0;
  return 2 * equal > compared;
}

bool resemblesJson(std::string_view bytes) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  return bytes.starts_with('{') || bytes.starts_with("//") || bytes.starts_with("/*");
}

StrategyFile fromMindSpore(StrategyFormat format, mindspore::File file) {
  mindspore::sortEntries(file);
  return {format, mindspore::toPlan(file), std::move(file)};
}

StrategyFile decodeOtherFormats(std::string_view bytes) {
  if (resemblesJson(bytes)) {
    const JsonValue root = JsonValue::parse(bytes);
    if (!mindspore::isJsonFile(root)) return {StrategyFormat::Json, fromJsonForm(root)};
    return fromMindSpore(StrategyFormat::MindSporeJson, mindspore::fromJson(root));
  }
  if (mindspore::isBinaryFile(bytes)) {
    return fromMindSpore(StrategyFormat::MindSpore, mindspore::fromBinary(bytes));
  }
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    refuse("it is UTF-16 text; save it as UTF-8");
  }
  refuse(bytes.empty() ? "it is empty" : "it is no strategy file, of Partita's or of MindSpore's",
         "; --save-strategy writes one");
}

}  // namespace

StrategyFile decodeStrategyFile(std::string_view bytes, std::string_view fileName) {
  if (resemblesCheckpoint(bytes)) {
    return {StrategyFormat::Partita, decodeStrategyCheckpoint(bytes, fileName)};
  }
  try {
    return decodeOtherFormats(bytes);
  } catch (const Error& error) {
    refuse(printable(fileName), ": ", error.what());
  }
}

StrategyFile readStrategyFile(const std::filesystem::path& path) {
  return decodeStrategyFile(MappedFile(path).bytes(), path.string());
}

std::string encodeStrategyFile(const StrategyFile& file, StrategyFormat format,
                               std::vector<std::string>& notes) {
  if (file.mindSpore)
    notes.insert(notes.end(), file.mindSpore->unread.begin(), file.mindSpore->unread.end());
  if (format == StrategyFormat::Partita || format == StrategyFormat::Json) {
    if (file.mindSpore && mindspore::hasMoreThanPlan(*file.mindSpore)) {
      notes.emplace_back("Left out: MindSpore's optimizer sharding and manual splits.");
    }
    const auto isCut = [](const PlannedOp& op) { return op.chunk.has_value(); };
    if (file.mindSpore && mindspore::stageCount(*file.mindSpore) > 1 &&
        std::ranges::none_of(file.plan.ops, isCut)) {
      notes.emplace_back("Left out: the ops' stages, which are interleaved or not all there.");
    }
    return format == StrategyFormat::Json ? toJsonForm(file.plan, notes)
                                          : encodeStrategyCheckpoint(file.plan);
  }
  const mindspore::File entries =
      file.mindSpore ? *file.mindSpore : mindspore::fromPlan(file.plan, notes);
  return format == StrategyFormat::MindSpore ? mindspore::toBinary(entries)
                                             : mindspore::toJson(entries, notes);
}

}  // namespace partita
