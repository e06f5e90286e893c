#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "runtime/core/ranks.h"
#include "runtime/train/data_mark.h"
#include "runtime/train/table.h"
#include "runtime/train/training_session.h"

namespace partita::runtime {

// A table in an order, as the ranks of a job read it: each only its share of a step.
class DataSet {
 public:
  // It does not communicate. It fills in the sizes of `order`. The first two outlive it.
  DataSet(const Ranks& ranks, const BatchFormat& format,
          const std::vector<std::filesystem::path>& files, const DataOrder& order,
          const NoteSink& note);

  const DataOrder& order() const { return order_; }
  const std::string& name() const { return table_.name(); }
  DataMark markStart() { return markOf(table_); }
  std::optional<std::vector<Range>> findRows(const DataMark& now, const DataMark& saved) {
    return runtime::findRows(table_, now, saved);
  }
  void resumeEpoch(int64_t epoch, EpochOrder order) {
    order_.begunEpoch = epoch;
    order_.begun = std::move(order);
  }
  // "9 rows, at 8 a step"
  std::string describeSize() const;
  bool reachesShortBatch(DataPosition from, int64_t steps) const;

  // A step's batches. It pads a short one, and must not outlive this.
  Synchronizer batchesOf(const Stretch& stretch) { return batchesOf(order_, stretch); }

  // The rest are collective.
  // Reads what so many steps will, and refuses a bad value now instead of hours into a run.
  void check(const Manifest& manifest, DataPosition from, int64_t steps);
  // For evaluation data, where a NaN would cost the run its last checkpoint.
  void refuseNan();
  // An index may be any function of the inputs, so only the step can tell that one is out of range.
  // This evaluates the batches in which `check` saw the likeliest.
  void tryExtremes(TrainingSession& session);
  // Finds the index in the batch of the step at `position`, and refuses it with its file and row.
  [[noreturn]] void refuseIndex(const IndexFault& fault, DataPosition position) {
    refuseIndex(order_, fault, position);
  }

 private:
  // The value that lies furthest outside a column's smallest table, on one side.
  struct Extreme {
    size_t column;
    double sign, excess;
    std::optional<DataPosition> position;
  };

  Synchronizer batchesOf(const DataOrder& order, const Stretch& stretch);
  void checkStep(DataPosition position);
  std::optional<std::string> findIndex(const IndexFault& fault, int64_t example);
  [[noreturn]] void refuseIndex(const DataOrder& order, const IndexFault& fault,
                                DataPosition position);

  const Ranks& ranks_;
  const BatchFormat& format_;
  Table table_;
  DataOrder order_, checkedOrder_;
  Range share_;
  std::vector<Extreme> extremes_;
};

}  // namespace partita::runtime
