#include "runtime/train/synchronizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/support/text.h"
#include "base/tensors/convert.h"

namespace partita::runtime {

Synchronizer::Synchronizer(const Ranks& ranks, const BatchFormat& format, BatchStream stream,
                           Options options)
    : ranks_(ranks),
      format_(format),
      stream_(std::move(stream)),
      options_(std::move(options)),
      share_(format.shareOf(ranks.rank(), ranks.count()).size()) {
  constexpr int kMostBatches = 10'000;
  if (options_.batchesPerAgreement < 0 || options_.batchesPerAgreement > kMostBatches) {
    refuse("batchesPerAgreement is ", options_.batchesPerAgreement, "; give 0 to ", kMostBatches);
  }
  if (options_.batchesPerAgreement == 0 && format.examplesPerStep() < ranks.count()) {
    refuse("ranks must agree on their batches, because a step has too few rows for each to ",
           "supply one");
  }
  if (!stream_) refuse("the synchronizer was given no stream");
  makePadValues();
}

void Synchronizer::makePadValues() {
  for (const auto& [name, value] : options_.padValues) {
    const std::optional<size_t> column = format_.find(name);
    if (!column) refuse("there is a pad value for ", printable(name), ", which is not a column");
    if (format_.marksPadding(*column) && value != format_.paddingMark(*column)) {
      refuse("padding ", printable(name), " with ", value, " would change the loss; leave it out");
    }
  }
  for (size_t at = 0; at < format_.columns().size(); ++at) {
    const Column& column = format_.columns()[at];
    const auto own = options_.padValues.find(column.name());
    const std::optional<double> value =
        own == options_.padValues.end() ? options_.padValue : own->second;
    if (!value || format_.marksPadding(at) || !column.isFed) continue;
    HostTensor example{column.name(), column.type(), column.shapeFor(1),
                       std::vector<std::byte>(column.exampleBytes())};
    const std::vector<double> values(elementCount(example.shape), *value);
    if (!std::isfinite(*value) || convertElements(DType::F64, values.data(), example.type,
                                                  example.bytes.data(), std::ssize(values))) {
      refuse("column ", printable(column.name()), " is ", nameOf(column.type()),
             " and cannot be padded with ", *value);
    }
    padValues_.emplace(at, std::move(example));
  }
}

bool Synchronizer::wantsBatch() const {
  return !streamHasEnded_ && !hasEnded_ && std::ssize(ahead_) < window();
}

void Synchronizer::pull() {
  const auto isEmpty = [](const HostTensor& tensor) {
    return !tensor.shape.empty() && tensor.shape[0] == 0;
  };
  std::string where;
  try {
    std::optional<std::vector<HostTensor>> batch = stream_();
    streamHasEnded_ = !batch;
    ++pulled_;
    if (!batch || std::ranges::all_of(*batch, isEmpty)) return;
    where = concat("batch ", pulled_, " of rank ", ranks_.rank(), ": ");
    Examples examples = format_.bind(std::move(*batch));
    if (format_.countOf(examples) > share_) {
      refuse(printable(examples[0].name), " has ", examples[0].shape[0],
             " rows, but this rank's share of a step is ",
             format_.columns()[0].shapeFor(share_)[0]);
    }
    ahead_.push_back({std::move(examples)});
  } catch (const std::exception&) {
    const Error error = currentError();
    streamHasEnded_ = true;
    ahead_.push_back({.error = Error(error.kind(), where + error.what())});
  }
}

void Synchronizer::agree() {
  ahead_.resize(window());
  Counts mine;
  for (const Pulled& batch : ahead_) {
    mine.push_back(batch.error ? -1 : format_.countOf(batch.examples));
  }
  const Counts all = options_.batchesPerAgreement == 0 ? mine : ranks_.gatherAll(mine);
  agreed_.resize(window());
  for (size_t at = 0; at < all.size(); ++at) agreed_[at % window()].push_back(all[at]);
}

void Synchronizer::refuseAll(const std::string& message) const {
  if (options_.batchesPerAgreement == 0) refuse("rank ", ranks_.rank(), ": ", message);
  throw SharedError(Error(Error::Kind::Refused, message));
}

std::string Synchronizer::describeMismatch(const Counts& counts) const {
  const auto rowsOf = [&](int64_t examples) { return format_.columns()[0].shapeFor(examples)[0]; };
  std::string sizes;
  for (int at = 0; at < std::ssize(counts); ++at) {
    const int rank = options_.batchesPerAgreement == 0 ? ranks_.rank() : at;
    const int64_t share = format_.shareOf(rank, ranks_.count()).size();
    if (counts[at] == share) continue;
    if (counts[at] == 0) {
      return concat("batch counts differ: the stream of rank ", rank, " ended after ", delivered_,
                    " batches, and others have more");
    }
    if (!sizes.empty()) continue;
    sizes = concat("batch sizes differ: batch ", delivered_ + 1, " of rank ", rank, " has ",
                   rowsOf(counts[at]), " rows, not ", rowsOf(share));
  }
  return sizes;
}

// A real row can cause no fault or overflow that the data does not; zeros could.
AgreedBatch Synchronizer::pad(Examples examples, const Counts& counts) const {
  const int64_t mine = format_.countOf(examples);
  const auto donor = static_cast<int>(
      std::ranges::find_if(counts, [](int64_t count) { return count > 0; }) - counts.begin());
  Examples padding;
  if (mine > 0) padding = format_.part(examples, {mine - 1, mine});
  for (size_t at = 0; at < format_.columns().size(); ++at) {
    const Column& column = format_.columns()[at];
    if (mine == 0) {
      padding.push_back({column.name(), column.type(), column.shapeFor(1),
                         std::vector<std::byte>(column.exampleBytes())});
    }
    if (counts.size() > 1) ranks_.broadcast(padding[at].bytes.data(), column.exampleBytes(), donor);
  }
  for (const auto& [column, example] : padValues_) padding[column] = example;
  format_.ignore(padding);
  for (int64_t count = mine; count < share_; ++count) append(examples, padding);
  return {std::move(examples), std::reduce(counts.begin(), counts.end())};
}

std::optional<AgreedBatch> Synchronizer::next() {
  if (hasEnded_) return std::nullopt;
  while (wantsBatch()) pull();
  if (agreed_.empty()) agree();
  Pulled batch = std::move(ahead_.front());
  const Counts counts = std::move(agreed_.front());
  ahead_.pop_front();
  agreed_.pop_front();
  hasEnded_ = true;

  const bool isAlone = options_.batchesPerAgreement == 0;
  const auto throwOwn = [&] {
    if (batch.error) throw Error(*batch.error);
  };
  if (isAlone) throwOwn();
  if (std::ranges::min(counts) < 0) ranks_.together(throwOwn);
  const int64_t total = std::reduce(counts.begin(), counts.end());
  const bool isFull = total == (isAlone ? share_ : format_.examplesPerStep());
  if (total == 0 || (!isFull && options_.lastBatch == LastBatch::Drop)) return std::nullopt;
  if (!isFull && options_.lastBatch == LastBatch::Error) {
    refuseAll(describeMismatch(counts) + "; pad or drop short batches");
  }
  if (!isFull && !format_.training().mayPad) {
    refuseAll(describeMismatch(counts) +
              "; padding would change this model's loss, so drop short batches instead");
  }
  hasEnded_ = false;
  ++delivered_;
  if (isFull) return AgreedBatch{std::move(batch.examples), total};
  return pad(std::move(batch.examples), counts);
}

}  // namespace partita::runtime
