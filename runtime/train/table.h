#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/tensors/tensor_reader.h"
#include "runtime/core/device.h"
#include "runtime/train/batch_format.h"

namespace partita::runtime {

// Data files, one after another, as one table of examples. It holds none of them in memory.
class Table {
 public:
  // Refuses files whose columns do not suit `format`, which outlives it.
  Table(const BatchFormat& format, const std::vector<std::filesystem::path>& files,
        const NoteSink& note);

  int64_t examples() const { return parts_.empty() ? 0 : parts_.back().range.end; }
  // The examples of each file that has any, or of .npy files side by side.
  std::vector<Range> parts() const;
  // The files' names, for messages.
  const std::string& name() const { return name_; }

  // Refuses a value that the step cannot take, with its file and row.
  Examples read(const std::vector<Range>& runs) { return read(runs, false); }
  // The same, but it leaves empty the floating columns in which nothing could be refused.
  Examples check(const std::vector<Range>& runs) { return read(runs, true); }
  // Of the values in the files, so it does not depend on how the model was compiled.
  uint32_t checksumOf(int64_t example);
  // Refuses a .npz file that does not match its checksums. `share` of `shares` callers reads only
  // its own.
  void checkArchives(int share, int shares) const;
  // "FILE: row R of COLUMN", for a row of an example.
  std::string nameRow(int64_t example, size_t column, int64_t row) const;

 private:
  struct Source {
    FileTensor tensor;
    std::string file;  // As the user gave it.
  };
  // A file, or .npy files side by side.
  struct Part {
    std::string name;
    std::vector<std::optional<Source>> columns;
    Range range;
  };

  std::string columnOfNpy(const std::filesystem::path& file) const;
  // Returns the tensors that are not columns.
  std::vector<std::string> addPart(const std::vector<Source>& sources);
  const Part& partOf(int64_t example) const;
  Examples read(const std::vector<Range>& runs, bool onlyChecks);
  Examples readPart(const Part& part, const Range& run, bool onlyChecks);

  const BatchFormat& format_;
  std::vector<std::filesystem::path> files_;
  TensorReader reader_;
  std::vector<Part> parts_;
  std::string name_;
};

}  // namespace partita::runtime
