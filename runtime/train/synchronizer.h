#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/ranks.h"
#include "runtime/train/batch_format.h"

namespace partita::runtime {

enum class LastBatch { Pad, Drop, Error };

// A rank's next batch, or nothing at its end.
using BatchStream = std::function<std::optional<std::vector<HostTensor>>()>;

// A rank's full share of a step.
struct AgreedBatch {
  Examples examples;
  int64_t realExamples = 0;  // On all ranks.
};

// Keeps ranks that each have their own stream in step, so that none waits for ever for another.
class Synchronizer {
 public:
  struct Options {
    LastBatch lastBatch = LastBatch::Pad;
    // By column, then for the others. With neither, padding repeats a real row.
    std::map<std::string, double> padValues;
    std::optional<double> padValue;
    // With 0, ranks never talk: their streams must be equally long, and errors are not shared.
    int batchesPerAgreement = 10;
  };

  // It does not communicate. `ranks` and `format` outlive it.
  Synchronizer(const Ranks& ranks, const BatchFormat& format, BatchStream stream, Options options);

  // It reads ahead: a window of batches at first, and then one for each that is taken, so that no
  // step waits for a whole window's. `next` does so itself unless these two have.
  bool wantsBatch() const;
  void pull();

  // Collective. Every rank gets a batch, or nothing, or the same error.
  std::optional<AgreedBatch> next();

 private:
  // What the stream gave; it has neither after its end.
  struct Pulled {
    Examples examples;
    std::optional<Error> error;
  };
  // For each rank, its batch's examples, or -1 for an error.
  using Counts = std::vector<int64_t>;

  void makePadValues();
  int window() const { return std::max(options_.batchesPerAgreement, 1); }
  void agree();
  AgreedBatch pad(Examples examples, const Counts& counts) const;
  std::string describeMismatch(const Counts& counts) const;
  [[noreturn]] void refuseAll(const std::string& message) const;

  const Ranks& ranks_;
  const BatchFormat& format_;
  BatchStream stream_;
  Options options_;
  int64_t share_;
  std::map<size_t, HostTensor> padValues_;  // One example of some columns.
  std::deque<Pulled> ahead_;
  std::deque<Counts> agreed_;  // For the first of those.
  int64_t pulled_ = 0, delivered_ = 0;
  bool streamHasEnded_ = false, hasEnded_ = false;
};

}  // namespace partita::runtime
