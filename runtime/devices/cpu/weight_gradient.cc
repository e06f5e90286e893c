// weight[filters, taps x channels] = output[places, filters]^T . windows[places, taps x channels],
// where a thread copies only a panel of the windows at a time.

#include "runtime/devices/cpu/weight_gradient.h"

#include <array>
#include <cstring>
#include <memory>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/panels.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

constexpr int64_t kMostTaps = 32, kMostColumns = kMostTaps * kLineFloats, kUsualColumns = 320;
constexpr int64_t kFiltersInBlock = 256;
constexpr int64_t kMostSums = kFiltersInBlock * kMostColumns;
static_assert(kMostSums + kPanelDepth * pitchOfPanel(kMostColumns) <= kScratchFloats);

// Whole lines are copied in place, since a call would take as long as the copy.
void copyFloats(const float* from, int64_t count, float* to) {
  for (; count >= kLineFloats; count -= kLineFloats, from += kLineFloats, to += kLineFloats)
    std::memcpy(to, from, kLineFloats * sizeof(float));
  std::copy_n(from, count, to);
}

class WeightProducts {
 public:
  WeightProducts(const Convolution& problem, const float* input, const float* output, float* weight)
      : p_(problem),
        input_(input),
        output_(output),
        weight_(weight),
        taps_(p_.windows.taps()),
        places_(p_.batch * p_.windows.outputs()),
        channelsInBlock_(std::max<int64_t>(1, kUsualColumns / taps_ / kLineFloats) * kLineFloats) {}

  // Threads take whole blocks. If those are too few, each is summed in parts of the places.
  void run() const {
    constexpr int64_t kBlocksToEvenOut = 4;
    const int threads = threadsFor(static_cast<double>(places_ * p_.groups * p_.filters) *
                                   static_cast<double>(taps_ * p_.channels));
    const int64_t blocks = p_.groups * ceilDiv(p_.filters, kFiltersInBlock) * blocksAcross();
    const bool isEven = blocks % threads == 0 || blocks >= kBlocksToEvenOut * threads;
    const int64_t parts =
        std::min(std::max<int64_t>(threads / blocks, 2), ceilDiv(places_, kPanelDepth));
    if (isEven || parts == 1) {
      return shareOut(threads, blocks, [&](int64_t item, float* scratch) {
        sumOver({0, places_}, blockAt(item), scratch, scratch + kMostSums);
        store(blockAt(item), scratch);
      });
    }
    const int64_t size = sizeOf(blockAt(0));
    const auto sums = std::make_unique_for_overwrite<float[]>(blocks * parts * size);
    shareOut(threads, blocks * parts, [&](int64_t item, float* scratch) {
      const int64_t part = item % parts;
      sumOver({places_ * part / parts, places_ * (part + 1) / parts}, blockAt(item / parts),
              sums.get() + item * size, scratch);
    });
    shareOut(threads, blocks, [&](int64_t item, float* /*scratch*/) {
      const Block block = blockAt(item);
      float* first = sums.get() + item * parts * size;
      for (int64_t part = 1; part < parts; ++part)
        addRow(first, sizeOf(block), first + part * size);
      store(block, first);
    });
  }

 private:
  // With all their taps. Its sums lie as [filters, taps, channels].
  struct Block {
    int64_t group;
    Range filters, channels;
  };

  int64_t blocksAcross() const { return ceilDiv(p_.channels, channelsInBlock_); }
  int64_t sizeOf(const Block& of) const { return of.filters.size() * taps_ * of.channels.size(); }

  Block blockAt(int64_t item) const {
    const int64_t down = ceilDiv(p_.filters, kFiltersInBlock), across = blocksAcross();
    const int64_t filter = item / across % down * kFiltersInBlock;
    const int64_t channel = item % across * channelsInBlock_;
    return {item / across / down,
            {filter, std::min(filter + kFiltersInBlock, p_.filters)},
            {channel, std::min(channel + channelsInBlock_, p_.channels)}};
  }

  void sumOver(Range places, const Block& block, float* sums, float* panel) const {
    const int64_t columns = taps_ * block.channels.size(), pitch = pitchOfPanel(columns);
    const int64_t allFilters = p_.groups * p_.filters;
    const float* output = output_ + block.group * p_.filters + block.filters.begin;
    const int64_t most = ceilDiv(places.size(), ceilDiv(places.size(), kPanelDepth));
    for (int64_t first = places.begin; first < places.end; first += most) {
      const int64_t depth = std::min(most, places.end - first);
      for (int64_t row = 0; row < depth; ++row) copyWindow(first + row, block, panel + row * pitch);
      gemm(block.filters.size(), columns, depth, 1, {output + first * allFilters, allFilters, true},
           {panel, pitch}, first > places.begin, sums, columns);
    }
  }

  void copyWindow(int64_t place, const Block& block, float* to) const {
    const auto& [deep, down, across] = p_.windows.axes;
    std::array<int64_t, kWindowAxes> start{};
    for (int at = kWindowAxes - 1; at >= 0; --at) {
      const WindowAxis& axis = p_.windows.axes[at];
      start[at] = place % axis.output * axis.stride - axis.pad;
      place /= axis.output;
    }
    const int64_t count = block.channels.size(), allChannels = p_.groups * p_.channels;
    const float* image = input_ + place * p_.windows.inputs() * allChannels +
                         block.group * p_.channels + block.channels.begin;
    const auto holds = [](const WindowAxis& axis, int64_t at) {
      return 0 <= at && at < axis.input;
    };
    for (int64_t i = 0, z = start[0]; i < deep.taps; ++i, z += deep.dilation) {
      for (int64_t j = 0, y = start[1]; j < down.taps; ++j, y += down.dilation) {
        const bool holdsRow = holds(deep, z) && holds(down, y);
        for (int64_t k = 0, x = start[2]; k < across.taps; ++k, x += across.dilation, to += count) {
          if (holdsRow && holds(across, x)) {
            copyFloats(image + ((z * down.input + y) * across.input + x) * allChannels, count, to);
          } else {
            std::fill_n(to, count, 0.0F);
          }
        }
      }
    }
  }

  void store(const Block& block, const float* sums) const {
    const int64_t ofChannel = p_.weightChannelsLast ? 1 : taps_;
    const int64_t ofTap = p_.weightChannelsLast ? p_.channels : 1;
    for (int64_t filter = block.filters.begin; filter < block.filters.end; ++filter) {
      float* row = weight_ + (block.group * p_.filters + filter) * p_.channels * taps_;
      for (int64_t tap = 0; tap < taps_; ++tap) {
        for (int64_t channel = block.channels.begin; channel < block.channels.end; ++channel) {
          float& to = row[channel * ofChannel + tap * ofTap];
          to = p_.accumulates ? to + *sums++ : *sums++;
        }
      }
    }
  }

  const Convolution& p_;
  const float *input_, *output_;
  float* weight_;
  int64_t taps_, places_, channelsInBlock_;
};

}  // namespace

bool suitsWeightProducts(const Convolution& problem) {
  constexpr int64_t kFewest = 64;
  const Windows& windows = problem.windows;
  return problem.gives == Convolution::Gives::Weight && problem.type == DType::F32 &&
         std::min(problem.channels, problem.filters) >= kFewest && windows.taps() > 1 &&
         windows.taps() <= kMostTaps && problem.batch * windows.outputs() > 0;
}

void multiplyForWeight(const Convolution& problem, const float* input, const float* output,
                       float* weight) {
  WeightProducts(problem, input, output, weight).run();
}

}  // namespace partita::runtime
