#include "runtime/train/feeder.h"

#include <algorithm>
#include <deque>

#include "base/layout/box_copy.h"

namespace partita::runtime {
namespace {

// The runs of `rank`'s slice, in bytes of the whole input. None if its stage does not read it.
std::vector<Range> runsOf(const std::string& name, const Manifest& manifest, int rank) {
  const ProgramInput* input = findTensor(manifest.ofRank(rank).inputs, name);
  if (!input) return {};
  const PlacedTensor& tensor = input->tensor;
  const int64_t width = byteWidth(tensor.type);
  std::vector<Range> runs;
  forEachRun(tensor.factors,
             localBox(manifest.mesh, tensor.layout, tensor.factors, manifest.rankInStage(rank)),
             [&](int64_t first, int64_t count) {
               runs.push_back({first * width, (first + count) * width});
             });
  return runs;
}

// What the ascending runs have within the share, counted from its start.
std::vector<Range> within(const std::vector<Range>& runs, const Range& share) {
  std::vector<Range> parts;
  for (auto run = std::ranges::upper_bound(runs, share.begin, {}, &Range::end);
       run != runs.end() && run->begin < share.end; ++run) {
    const Range part = {std::max(run->begin, share.begin) - share.begin,
                        std::min(run->end, share.end) - share.begin};
    if (part.size() > 0) parts.push_back(part);
  }
  return parts;
}

}  // namespace

Feeder::Feeder(const Ranks& ranks, const BatchFormat& format, const Manifest& manifest)
    : ranks_(ranks) {
  for (const Column& column : format.columns()) {
    routes_.push_back(column.isFed ? routesOf(column, format, manifest) : Routes());
  }
}

Feeder::Routes Feeder::routesOf(const Column& column, const BatchFormat& format,
                                const Manifest& manifest) const {
  const auto shareOf = [&](int rank) {
    const Range share = format.shareOf(rank, ranks_.count());
    return Range{share.begin * column.exampleBytes(), share.end * column.exampleBytes()};
  };
  const std::vector<Range> mine = runsOf(column.name(), manifest, ranks_.rank());
  Routes routes;
  if (const auto* own = findTensor(manifest.ofRank(ranks_.rank()).inputs, column.name())) {
    routes.sliceOffset = own->tensor.offset;
  }
  for (int rank = 0; rank < ranks_.count(); ++rank) {
    std::vector<Range> sent = within(runsOf(column.name(), manifest, rank), shareOf(ranks_.rank()));
    if (!sent.empty()) routes.sent.emplace_back(rank, std::move(sent));
    int64_t bytes = 0;
    for (const Range& part : within(mine, shareOf(rank))) bytes += part.size();
    if (bytes > 0) routes.received.emplace_back(rank, bytes);
    routes.sliceBytes += bytes;
  }
  return routes;
}

void Feeder::feed(const Examples& share, Device& device, std::byte* activations) const {
  std::vector<std::vector<std::byte>> slices(routes_.size());
  std::deque<std::vector<std::byte>> packed;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (size_t at = 0; at < routes_.size(); ++at) {
    slices[at].resize(routes_[at].sliceBytes);
    std::byte *next = slices[at].data(), *own = nullptr;
    for (const auto& [rank, bytes] : routes_[at].received) {
      if (rank == ranks_.rank()) {
        own = next;
      } else {
        receives.push_back({rank, next, bytes});
      }
      next += bytes;
    }
    for (const auto& [rank, parts] : routes_[at].sent) {
      int64_t bytes = 0;
      for (const Range& part : parts) bytes += part.size();
      std::byte* to = rank == ranks_.rank() ? own : packed.emplace_back(bytes).data();
      if (rank != ranks_.rank()) sends.push_back({rank, to, bytes});
      for (const Range& part : parts)
        to = std::copy_n(&share[at].bytes[part.begin], part.size(), to);
    }
  }
  ranks_.exchange(sends, receives);
  for (size_t at = 0; at < slices.size(); ++at) {
    if (slices[at].empty()) continue;
    device.queueUpload(activations + routes_[at].sliceOffset, slices[at].data(),
                       std::ssize(slices[at]));
  }
}

}  // namespace partita::runtime
