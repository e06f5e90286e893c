#include "runtime/train/data_set.h"

#include <algorithm>
#include <cmath>

#include "base/support/text.h"
#include "runtime/core/input_checks.h"

namespace partita::runtime {
namespace {

template <class Predicate>
std::optional<int64_t> findRow(const HostTensor& column, const Predicate& holds) {
  const std::vector<double> values = toDoubles(column);
  const auto found = std::ranges::find_if(values, holds);
  if (found == values.end()) return std::nullopt;
  return (found - values.begin()) / (std::ssize(values) / column.shape[0]);
}

}  // namespace

DataSet::DataSet(const Ranks& ranks, const BatchFormat& format,
                 const std::vector<std::filesystem::path>& files, const DataOrder& order,
                 const NoteSink& note)
    : ranks_(ranks),
      format_(format),
      table_(format, files, note),
      order_(order),
      share_(format.shareOf(ranks.rank(), ranks.count())) {
  order_.examples = table_.examples();
  order_.perStep = format.examplesPerStep();
  // Which rows of unequal columns belong together is known only for whole steps.
  order_.block = format.hasEqualColumns() ? 1 : order_.perStep;
  if (order_.examples == 0) refuse(name(), ": has no rows");
  if (order_.dropsShortBatch && order_.examples < order_.perStep) {
    refuse(name(), ": has ", describeSize(), ", so --last-batch drop leaves no batch");
  }
}

std::string DataSet::describeSize() const {
  const Column& column = format_.columns()[0];
  return concat(column.shapeFor(order_.examples)[0], " rows",
                format_.hasEqualColumns() ? "" : " of " + printable(column.name()), ", at ",
                column.shapeFor(order_.perStep)[0], " a step");
}

bool DataSet::reachesShortBatch(DataPosition from, int64_t steps) const {
  // Every epoch after the first is like the second.
  for (int epoch = 0; epoch < 2; ++epoch) {
    const std::optional<Stretch> stretch = order_.stretchFrom(from, steps);
    if (!stretch) break;
    if (order_.endsShort(*stretch)) return true;
    from = order_.after(stretch->start, stretch->steps);
    steps -= stretch->steps;
  }
  return false;
}

Synchronizer DataSet::batchesOf(const DataOrder& order, const Stretch& stretch) {
  auto stream = [this, &order, stretch, step = int64_t{0}]() mutable -> std::optional<Examples> {
    if (step == stretch.steps) return std::nullopt;
    return table_.read(order.runsOf(order.after(stretch.start, step++), share_));
  };
  return {ranks_, format_, std::move(stream), {}};
}

void DataSet::checkStep(DataPosition position) {
  const Examples examples = table_.check(checkedOrder_.runsOf(position, share_));
  if (examples.empty()) return;
  for (Extreme& extreme : extremes_) {
    for (const double value : toDoubles(examples[extreme.column])) {
      if (extreme.sign * value <= extreme.excess) continue;
      extreme.excess = extreme.sign * value;
      extreme.position = position;
    }
  }
}

void DataSet::check(const Manifest& manifest, DataPosition from, int64_t steps) {
  int64_t rootsExamples = order_.examples;
  ranks_.broadcast(&rootsExamples, sizeof(rootsExamples));
  ranks_.together([&] {
    if (rootsExamples == order_.examples) return;
    refuse(name(), ": has more or fewer rows on rank ", ranks_.rank(),
           " than on rank 0; every host needs the same files");
  });
  ranks_.together([&] { table_.checkArchives(ranks_.rank(), ranks_.count()); });
  for (size_t at = 0; at < format_.columns().size(); ++at) {
    const std::optional<int64_t> size = smallestTable(manifest, format_.columns()[at].name());
    if (!size) continue;
    extremes_.push_back({at, 1, static_cast<double>(*size - 1)});
    extremes_.push_back({at, -1, 0});
  }
  checkedOrder_ = order_;
  steps = order_.stepsFrom(from, steps);
  if (const int64_t all = ceilDiv(order_.examples, order_.perStep); steps >= all) {
    checkedOrder_ = {
        .examples = order_.examples,
        .perStep = order_.perStep,
        .dropsShortBatch = order_.dropsShortBatch && !order_.shuffleSeed && !order_.begun};
    from = {};
    steps = all;
  }
  ranks_.together([&] {
    while (const std::optional<Stretch> stretch = checkedOrder_.stretchFrom(from, steps)) {
      from = stretch->start;
      for (int64_t step = 0; step < stretch->steps; ++step, from = checkedOrder_.after(from, 1)) {
        checkStep(from);
      }
      steps -= stretch->steps;
    }
  });
}

void DataSet::refuseNan() {
  const auto isFloating = [](const Column& column) { return isFloat(column.type()); };
  if (std::ranges::none_of(format_.columns(), isFloating)) return;
  ranks_.together([&] {
    const Range mine = sliceOf(order_.examples, ranks_.count(), ranks_.rank());
    for (int64_t example = mine.begin; example < mine.end; ++example) {
      const Examples columns = table_.read({{example, example + 1}});
      for (size_t at = 0; at < columns.size(); ++at) {
        const std::optional<int64_t> row =
            findRow(columns[at], [](double value) { return std::isnan(value); });
        if (row) refuse(table_.nameRow(example, at, *row), " holds NaN");
      }
    }
  });
}

void DataSet::tryExtremes(TrainingSession& session) {
  for (const Extreme& extreme : extremes_) {
    const double excess = ranks_.largest(extreme.excess);
    const bool isMine = extreme.position && extreme.excess == excess;
    const auto finder = static_cast<int>(ranks_.largest(isMine ? ranks_.rank() : -1));
    if (finder < 0) continue;
    Stretch stretch{extreme.position.value_or(DataPosition()), 1};
    ranks_.broadcast(&stretch, sizeof(stretch), finder);
    if (checkedOrder_.endsShort(stretch) && !format_.training().mayPad) continue;
    const std::optional<AgreedBatch> batch = batchesOf(checkedOrder_, stretch).next();
    if (!batch) continue;
    try {
      session.startEvaluation(*batch);
      session.finish();
    } catch (const IndexFault& fault) {
      refuseIndex(checkedOrder_, fault, stretch.start);
    }
  }
}

std::optional<std::string> DataSet::findIndex(const IndexFault& fault, int64_t example) {
  const Examples columns = table_.read({{example, example + 1}});
  for (const std::string& input : fault.check->inputs) {
    const std::optional<size_t> column = format_.find(input);
    if (!column) continue;
    const std::optional<int64_t> row = findRow(
        columns[*column], [&](double value) { return value == static_cast<double>(fault.index); });
    if (row) return table_.nameRow(example, *column, *row);
  }
  return std::nullopt;
}

void DataSet::refuseIndex(const DataOrder& order, const IndexFault& fault, DataPosition position) {
  ranks_.together([&] {
    if (!ranks_.isRoot()) return;
    const std::vector<Range> runs = order.runsOf(position, {0, order.perStep});
    for (const Range& run : runs) {
      for (int64_t example = run.begin; example < run.end; ++example) {
        const std::optional<std::string> row = findIndex(fault, example);
        if (!row) continue;
        refuse(*row, " holds ", fault.index, ", which is out of range for ",
               printable(fault.check->op), ", whose table has ", fault.check->size, " entries");
      }
    }
    refuse(table_.nameRow(runs[0].begin, 0, 0), " starts a batch in which ", fault.what());
  });
  throw SharedError(fault);
}

}  // namespace partita::runtime
