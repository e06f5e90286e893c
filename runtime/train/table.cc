#include "runtime/train/table.h"

#include <algorithm>
#include <set>

#include "base/support/checksum.h"
#include "base/support/error.h"
#include "base/support/text.h"
#include "base/tensors/npz.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {
namespace {

bool holdsEveryValue(DType from, DType to) {
  return isFloat(from) && isFloat(to) && factsOf(to).exponentBits >= factsOf(from).exponentBits;
}

}  // namespace

Table::Table(const BatchFormat& format, const std::vector<std::filesystem::path>& files,
             const NoteSink& note)
    : format_(format), files_(files), name_(listNames({files.begin(), files.end()})) {
  std::set<std::string> extras;
  std::vector<Source> group;
  const auto endGroup = [&] {
    if (group.empty()) return;
    for (std::string& extra : addPart(group)) extras.insert(std::move(extra));
    group.clear();
  };
  for (const std::filesystem::path& file : files) {
    std::vector<FileTensor> tensors = reader_.list(file);
    const std::string shown = printable(file.string());
    if (tensors.empty()) refuse(shown, ": holds no columns");
    const bool isNpy = tensors.size() == 1 && tensors[0].stored.name.empty();
    if (isNpy) tensors[0].stored.name = columnOfNpy(file);
    const auto isRepeat = [&](const Source& source) {
      return source.tensor.stored.name == tensors[0].stored.name;
    };
    if (!isNpy || std::ranges::any_of(group, isRepeat)) endGroup();
    for (FileTensor& tensor : tensors) group.push_back({std::move(tensor), shown});
    if (!isNpy) endGroup();
  }
  endGroup();
  if (!extras.empty()) {
    note(concat("ignoring ", listNames({extras.begin(), extras.end()}), " in ", name_,
                ": the model has no such input"));
  }
}

std::string Table::columnOfNpy(const std::filesystem::path& file) const {
  std::string stem = file.stem();
  if (format_.find(stem)) return stem;
  std::vector<std::string> required, inputs, others;
  for (size_t at = 0; at < format_.columns().size(); ++at) {
    const std::string& name = format_.columns()[at].name();
    if (!format_.isRequired(at)) {
      if (looksLike(stem, name)) others.push_back(name);
      continue;
    }
    required.push_back(name);
    if (name != training::kLabels) inputs.push_back(name);
  }
  // A misspelt labels.npy must not become more rows of the input.
  if (required.size() == 1 && inputs.size() == 1 && others.empty()) return inputs[0];
  required.insert(required.end(), others.begin(), others.end());
  refuse(printable(file.string()), ": a .npy file holds one unnamed column; name each file after ",
         "its column (", listNames(required), "), or use .safetensors or .npz");
}

std::vector<std::string> Table::addPart(const std::vector<Source>& sources) {
  Part part;
  std::vector<StoredTensor> tensors;
  for (const Source& source : sources) {
    tensors.push_back(source.tensor.stored);
    if (&source == sources.data() || source.file != sources[0].file) {
      part.name += (part.name.empty() ? "" : ", ") + source.file;
    }
  }
  BatchFormat::Match match;
  try {
    match = format_.match(tensors);
  } catch (const Error& error) {
    throw Error(error.kind(), concat(part.name, ": ", error.what()));
  }
  for (const std::optional<size_t>& source : match.sources) {
    part.columns.push_back(source ? std::optional(sources[*source]) : std::nullopt);
  }
  part.range = {examples(), examples() + match.examples};
  parts_.push_back(std::move(part));
  return match.extras;
}

const Table::Part& Table::partOf(int64_t example) const {
  return *std::ranges::upper_bound(parts_, example, {},
                                   [](const Part& part) { return part.range.end; });
}

std::string Table::nameRow(int64_t example, size_t column, int64_t row) const {
  const Part& part = partOf(example);
  const std::optional<Source>& source = part.columns[column];
  const Column& named = format_.columns()[column];
  return concat(source ? source->file : part.name, ": row ",
                (example - part.range.begin) * named.rowsPerExample + row, " of ",
                printable(named.name()));
}

std::vector<Range> Table::parts() const {
  std::vector<Range> ranges;
  for (const Part& part : parts_) {
    if (part.range.size() > 0) ranges.push_back(part.range);
  }
  return ranges;
}

uint32_t Table::checksumOf(int64_t example) {
  const Part& part = partOf(example);
  uint32_t sum = 0;
  for (size_t at = 0; at < part.columns.size(); ++at) {
    const std::optional<Source>& source = part.columns[at];
    if (!source) continue;
    const int64_t row = (example - part.range.begin) * format_.columns()[at].rowsPerExample;
    const std::vector<double> values = toDoubles(reader_.read(source->tensor, {row, row + 1}));
    sum += partita::checksumOf(
        {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
  }
  return sum;
}

void Table::checkArchives(int share, int shares) const {
  for (size_t at = share; at < files_.size(); at += shares) {
    if (!isNpz(MappedFile(files_[at]).bytes())) continue;
    const NpzArchive archive(files_[at]);
    for (const ZipMember& member : archive.members()) {
      // A compressed member was checked as it was unpacked.
      if (member.offset) archive.unpack(member, [](std::string_view) {});
    }
  }
}

Examples Table::readPart(const Part& part, const Range& run, bool onlyChecks) {
  std::vector<std::optional<HostTensor>> given(part.columns.size());
  for (size_t at = 0; at < given.size(); ++at) {
    const std::optional<Source>& source = part.columns[at];
    if (!source) continue;
    const Column& column = format_.columns()[at];
    // A mask is needed to make labels.
    const bool isNeeded = format_.training().loss == Loss::CausalLm;
    if (onlyChecks && !isNeeded && holdsEveryValue(source->tensor.stored.type, column.type())) {
      given[at] = HostTensor{column.name(), column.type(), column.shapeFor(0)};
      continue;
    }
    given[at] =
        reader_.read(source->tensor, {(run.begin - part.range.begin) * column.rowsPerExample,
                                      (run.end - part.range.begin) * column.rowsPerExample});
  }
  return format_.complete(std::move(given), run.size(), [&](size_t column, int64_t row) {
    return nameRow(run.begin, column, row);
  });
}

Examples Table::read(const std::vector<Range>& runs, bool onlyChecks) {
  Examples all;
  for (Range run : runs) {
    while (run.size() > 0) {
      const Part& part = partOf(run.begin);
      const int64_t end = std::min(run.end, part.range.end);
      append(all, readPart(part, {run.begin, end}, onlyChecks));
      run.begin = end;
    }
  }
  return all;
}

}  // namespace partita::runtime
