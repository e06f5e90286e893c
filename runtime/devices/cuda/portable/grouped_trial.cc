#include "runtime/devices/cuda/portable/grouped_trial.h"

#include <algorithm>
#include <limits>
#include <random>
#include <span>
#include <utility>

#include "base/layout/shape.h"
#include "base/tensors/convert.h"
#include "runtime/kernels/expert_rules.h"

namespace partita::runtime {
namespace {

// No size is whole tiles, and there are more tiles than a GPU runs at once.
constexpr int64_t kExperts = 48, kN = 272, kK = 80, kPadding = 16, kSpareRows = 9;

// The first, the last and some others have none, and one has several tiles.
int32_t rowsOf(int64_t expert) {
  if (expert % 7 == 0 || expert == kExperts - 1) return 0;
  return expert == 3 ? 333 : static_cast<int32_t>(1 + expert % 5);
}

// Small integers, whose sums are exact in any order.
std::vector<float> drawMatrix(std::mt19937& draws, int64_t rows, int64_t spareRows, int64_t pitch) {
  std::vector<float> values((rows + spareRows) * pitch, std::numeric_limits<float>::quiet_NaN());
  for (int64_t row = 0; row < rows; ++row) {
    std::generate_n(&values[row * pitch], pitch - kPadding,
                    [&] { return static_cast<float>(draws() % 5) - 2; });
  }
  return values;
}

class Trial {
 public:
  Trial(Device& device, std::byte* room, const GroupedMatmul& like)
      : device_(device), next_(room), end_(room + kTrialBytes), product_{like} {
    std::vector<int32_t> table = {0, 0};
    for (int64_t expert = 0; expert < kExperts; ++expert) {
      table.push_back(table.back() + rowsOf(expert));
    }
    const int32_t rows = table[0] = table.back();

    GroupedMatmul& p = product_.problem;
    const bool givesWeights = kernels::givesWeights(p), transposesB = kernels::transposesB(p);
    const int64_t weightRows = transposesB ? kN : kK;
    p.routing = {rows + kSpareRows, 1, kExperts};
    p.n = kN;
    p.k = kK;
    p.pitchA = kK + kPadding;
    p.pitchB = (transposesB ? kK : kN) + kPadding;
    p.pitchOut = kN + kPadding;
    p.expertStride = weightRows * (givesWeights ? p.pitchOut : p.pitchB);

    std::mt19937 draws(rows);
    const auto draw = [&](bool hasExperts, int64_t pitch) {
      return drawMatrix(draws, hasExperts ? kExperts * weightRows : rows, kSpareRows, pitch);
    };
    product_.table = reinterpret_cast<int32_t*>(place(std::as_bytes(std::span(table))));
    product_.a = place(encode(draw(false, p.pitchA), p.fp8.exist ? p.fp8.a : p.type));
    product_.b = place(encode(draw(!givesWeights, p.pitchB), p.fp8.exist ? p.fp8.b : p.type));
    std::vector<float> out = draw(givesWeights, p.pitchOut);
    if (!p.accumulates) std::ranges::fill(out, std::numeric_limits<float>::quiet_NaN());
    outAtStart_ = encode(out, p.outType());
    product_.out = place(outAtStart_);
  }

  // All of the result's array, with what should have been left alone.
  std::vector<float> resultOf(const GroupedQueue& queue) const {
    std::vector<std::byte> bytes = outAtStart_;
    auto* out = static_cast<std::byte*>(product_.out);
    device_.upload(out, bytes.data(), std::ssize(bytes));
    queue(product_);
    device_.download(bytes.data(), out, std::ssize(bytes));
    const DType type = product_.problem.outType();
    std::vector<float> values(bytes.size() / byteWidth(type));
    static_cast<void>(
        convertElements(type, bytes.data(), DType::F32, values.data(), std::ssize(values)));
    return values;
  }

 private:
  static std::vector<std::byte> encode(const std::vector<float>& values, DType type) {
    std::vector<std::byte> bytes(values.size() * byteWidth(type));
    static_cast<void>(
        convertElements(DType::F32, values.data(), type, bytes.data(), std::ssize(values)));
    return bytes;
  }

  std::byte* place(std::span<const std::byte> bytes) {
    if (std::ssize(bytes) > end_ - next_) fail("the trial of a grouped product has no room");
    device_.upload(next_, bytes.data(), std::ssize(bytes));
    return std::exchange(next_, next_ + roundUp(std::ssize(bytes), 256));
  }

  Device& device_;
  std::byte *next_, *end_;
  GroupedProduct product_;
  std::vector<std::byte> outAtStart_;
};

}  // namespace

std::optional<std::string> findTrialFault(Device& device, std::byte* room,
                                          const GroupedMatmul& like,
                                          const std::vector<GroupedQueue>& rivals) {
  const Trial trial(device, room, like);
  const std::vector<float> wanted = trial.resultOf(
      [&](const GroupedProduct& product) { launchTiledProduct(product, device.stream()); });
  const auto agree = [](float x, float y) {
    return x == y || (kernels::isNan(x) && kernels::isNan(y));
  };
  for (const GroupedQueue& rival : rivals) {
    const std::vector<float> got = trial.resultOf(rival);
    const auto [wrong, right] = std::ranges::mismatch(got, wanted, agree);
    if (wrong != got.end()) {
      return concat("element ", wrong - got.begin(), " is ", *wrong, ", not ", *right);
    }
  }
  return std::nullopt;
}

}  // namespace partita::runtime
