#include "runtime/devices/cpu/strip_products.h"

#include <atomic>
#include <cmath>
#include <vector>

#include "runtime/devices/cpu/blas.h"
#include "runtime/devices/cpu/float_rows.h"
#include "runtime/devices/cpu/strips/thread_buffer.h"
#include "runtime/devices/cpu/threads.h"

namespace partita::runtime {
namespace {

// What a thread takes at a time.
struct Item {
  const FinishedProduct* of;
  int64_t firstRow, rows, firstStrip, strips;
};

// With few rows, the time goes into reading the weights.
double costOf(const StripProduct& product, int64_t rows) {
  constexpr int64_t kFewestCountedRows = 8;
  return static_cast<double>(std::max(rows, kFewestCountedRows)) *
         static_cast<double>(product.columns() * product.depth());
}

// More rows share the reading and decoding of the weights, but must stay in a cache themselves.
int64_t rowsAtOnce(const StripProduct& product) {
  constexpr int64_t kMostRows = 144, kFewestRows = 48, kMostValues = 1 << 19;
  const int64_t most = std::clamp(kMostValues / product.depth(), kFewestRows, kMostRows);
  return roundUp(ceilDiv(product.rows, ceilDiv(product.rows, most)), kMostTileRows);
}

std::vector<Item> itemsOf(std::span<const FinishedProduct> products, double cost, int threads) {
  constexpr int64_t kMostTotals = 1 << 15, kMostStrips = 256;
  // Large work is cut finer, so that a thread that is held up does not hold up the rest.
  constexpr double kCostOfItem = 1 << 23, kMostItemsOfThread = 8;
  const double wanted =
      threads * std::floor(std::clamp(cost / kCostOfItem / threads, 1.0, kMostItemsOfThread));
  std::vector<Item> items;
  for (const FinishedProduct& each : products) {
    const StripProduct& product = each.product;
    const int64_t strips = ceilDiv(product.columns(), kStripRows), height = rowsAtOnce(product);
    for (int64_t row = 0; row < product.rows; row += height) {
      const int64_t rows = std::min(height, product.rows - row);
      const int64_t widest = std::min(kMostStrips, kMostTotals / kStripRows / rows);
      const auto share = static_cast<int64_t>(std::ceil(wanted * (costOf(product, rows) / cost)));
      int64_t parts = std::max(ceilDiv(strips, widest), share);
      if (products.size() == 1 && rows == product.rows) parts = roundUp(parts, threads);
      parts = std::min(parts, strips);
      for (int64_t part = 0; part < parts; ++part) {
        const Range range = sliceOf(strips, parts, part);
        items.push_back({&each, row, rows, range.begin, range.size()});
      }
    }
  }
  return items;
}

void multiplyItem(const Item& item, bool keepsOperand, const StripKernels& kernels) {
  const FinishedProduct& whole = *item.of;
  StripProduct product = whole.product;
  product.a = static_cast<const std::byte*>(product.a) +
              item.firstRow * product.pitchA * byteWidth(product.weights.type);
  product.rows = item.rows;
  // An odd number of cache lines, so that the rows fall in all of a cache's sets.
  const int64_t pitch = ((item.strips + kMostTileStrips) | 1) * kStripRows;
  float* totals = threadArray<float>(ThreadBuffer::Totals, (item.rows + kMostTileRows) * pitch);
  const int64_t column = item.firstStrip * kStripRows, width = byteWidth(whole.outType);
  const auto partOf = [&](const void* array) {
    const int64_t at = (item.firstRow * whole.pitchOut + column) * width;
    return array ? static_cast<const std::byte*>(array) + at : nullptr;
  };
  kernels.multiply(product, {item.firstStrip,
                             item.strips,
                             totals,
                             pitch,
                             keepsOperand,
                             {partOf(whole.out), partOf(whole.residual)},
                             whole.pitchOut * width,
                             width});

  const int64_t columns = std::min(item.strips * kStripRows, product.columns() - column);
  visitFloatType(whole.outType, [&]<class T>(T) {
    const auto from = [](const void* array, int64_t at) {
      return array ? static_cast<const T*>(array) + at : nullptr;
    };
    for (int64_t row = 0; row < item.rows; ++row) {
      const int64_t at = (item.firstRow + row) * whole.pitchOut + column;
      finishRow(totals + row * pitch, columns, from(whole.bias, column), from(whole.residual, at),
                whole.activation, static_cast<T*>(whole.out) + at);
    }
  });
}

}  // namespace

FinishedProduct entryOf(const Matmul& p, int64_t entry, const void* a, const StoredRows& weights,
                        const void* bias, const void* residual, void* out) {
  const int64_t toOut = entry * p.strideOut * byteWidth(p.outType());
  return {{weights, p.narrowB.isNarrow() && !p.transposeB,
           static_cast<const std::byte*>(a) + entry * p.strideA * byteWidth(p.type), p.pitchA, p.m},
          p.outType(),
          bias,
          residual ? static_cast<const std::byte*>(residual) + toOut : nullptr,
          static_cast<std::byte*>(out) + toOut,
          p.pitchOut,
          p.activation};
}

void multiplyStrips(std::span<const FinishedProduct> products, const StripKernels& kernels) {
  double cost = 0;
  for (const FinishedProduct& each : products) cost += costOf(each.product, each.product.rows);
  const int threads = threadsFor(cost);
  const std::vector<Item> items = itemsOf(products, cost, threads);
  // Each thread starts on an item of its own, and takes the others as it comes free.
  std::atomic<int64_t> taken = 0;
  onThreads(items.size() > 1 ? threads : 1, [&](int thread, int count) {
    const Item* last = nullptr;
    for (int64_t at = thread; at < std::ssize(items);
         at = std::ssize(items) <= count ? count : count + taken++) {
      const Item& item = items[at];
      multiplyItem(item, last && last->of == item.of && last->firstRow == item.firstRow, kernels);
      last = &item;
    }
  });
}

}  // namespace partita::runtime
