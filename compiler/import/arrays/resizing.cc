#include "compiler/import/arrays/resizing.h"

#include <cmath>
#include <numbers>

namespace partita::arrays {
namespace {

void expectSmallTable(int64_t size, double taps) {
  constexpr int64_t kMostSamples = int64_t{1} << 24;
  if (size >= 0 && static_cast<double>(size) * taps <= kMostSamples) return;
  refuse("cannot resize to ", size, " elements; an axis may take at most ", kMostSamples,
         " samples");
}

double checkedPlace(double place) {
  if (!(std::fabs(place) < 0x1p52)) refuse("cannot sample at ", place);
  return place;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

// Cuts the last three dimensions into `parts`, reorders those, and joins them into `last`.
Array rearranged(const Array& x, const Shape& parts, const Dims& order, const Shape& last) {
  const Shape outer(x.shape.begin(), x.shape.end() - 3);
  Shape apart = outer, shape = outer;
  llvm::append_range(apart, parts);
  llvm::append_range(shape, last);
  Dims all = Array{.shape = outer}.dimsFrom(0);
  for (const int64_t dim : order) all.push_back(std::ssize(outer) + dim);
  return reshape(transpose(reshape(x, apart), all), shape);
}

[[noreturn]] void refuseSquares(const Array& x, int64_t side) {
  refuse("blocksize ", side, " does not fit the shape ", toString(x.shape));
}

}  // namespace

double Filter::at(double distance) const {
  const double x = std::fabs(distance) / stretch, a = cubicSlope;
  if (x >= radius()) return 0;
  if (kind == Kind::Linear) return 1 - x;
  if (kind == Kind::Lanczos) return sinc(x) * sinc(x / radius());
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

Array resizedToNearest(const Array& x, int64_t dim, int64_t size, Source source) {
  expectSmallTable(size, 1);
  x.held();
  const int64_t given = x.shape[dim], repeats = size / given;
  std::vector<int64_t> places(size);
  bool repeatsEach = size > 0 && size % given == 0;
  for (int64_t at = 0; at < size; ++at) {
    places[at] = std::clamp<int64_t>(static_cast<int64_t>(checkedPlace(source(at))), 0, given - 1);
    repeatsEach = repeatsEach && places[at] == at / repeats;
  }
  if (!repeatsEach) return take(x, integers(*x.builder, {size}, places), dim);
  if (repeats == 1) return x;
  Shape copies = x.shape, shape = x.shape;
  copies.insert(copies.begin() + dim + 1, repeats);
  shape[dim] = size;
  return reshape(broadcast(unsqueeze(x, {dim + 1}), copies), shape);
}

Array resized(const Array& x, int64_t dim, int64_t size, Source source, const Filter& filter) {
  const double reach = std::ceil(filter.radius() * filter.stretch);
  expectSmallTable(size, 2 * reach);
  x.held();
  if (!isFloat(x.type)) refuse("cannot interpolate ", nameOf(x.type), "; cast it to a float");
  const int64_t given = x.shape[dim], taps = 2 * static_cast<int64_t>(reach);
  std::vector<int64_t> places(taps * size);
  std::vector<double> weights(taps * size);
  bool changesNothing = size == given;
  for (int64_t at = 0; at < size; ++at) {
    const double place = checkedPlace(source(at));
    changesNothing = changesNothing && place == static_cast<double>(at) && filter.stretch == 1;
    const auto first = static_cast<int64_t>(std::floor(place) - reach) + 1;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t within = std::clamp<int64_t>(first + tap, 0, given - 1);
      const double weight = filter.dropsOutside && within != first + tap
                                ? 0
                                : filter.at(static_cast<double>(first + tap) - place);
      places[tap * size + at] = within;
      total += weights[tap * size + at] = weight;
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[tap * size + at] /= total;
  }
  if (changesNothing) return x;
  Shape shape(x.rank() - dim + 1, 1);
  shape[0] = taps;
  shape[1] = size;
  const Array samples = take(x, integers(*x.builder, {taps, size}, places), dim);
  const Array shares =
      Array::of(*x.builder, x.type, ir::Tensor::ofReals(DType::F32, shape, weights));
  return reduce(Combiner::Sum, samples * shares, {dim});
}

Array resizedAlong(const Array& x, const Dims& dims,
                   llvm::function_ref<Array(const Array&, int64_t dim, size_t index)> resize) {
  // That is how a convolution leaves them, and a lookup then copies whole rows.
  const bool movesChannels = x.rank() > 2 && !llvm::is_contained(dims, 1);
  Dims there = x.dimsFrom(0), back = there;
  if (movesChannels) {
    std::rotate(there.begin() + 1, there.begin() + 2, there.end());
    std::rotate(back.begin() + 1, back.end() - 1, back.end());
  }
  Array y = transpose(x, there);
  for (auto [index, dim] : llvm::enumerate(dims)) y = resize(y, back[dim], index);
  return transpose(y, back);
}

Array depthToSpace(const Array& x, int64_t side, Squares squares) {
  if (x.rank() < 3 || side < 1) refuseSquares(x, side);
  const int64_t c = x.shape[x.dim(-3)], h = x.shape[x.dim(-2)], w = x.shape.back();
  if (side > c || c % side != 0 || c / side % side != 0) refuseSquares(x, side);
  const int64_t kept = c / side / side;
  const Shape last{kept, h * side, w * side};
  return squares == Squares::Inner ? rearranged(x, {kept, side, side, h, w}, {0, 3, 1, 4, 2}, last)
                                   : rearranged(x, {side, side, kept, h, w}, {2, 3, 0, 4, 1}, last);
}

Array spaceToDepth(const Array& x, int64_t side, Squares squares) {
  if (x.rank() < 3 || side < 1) refuseSquares(x, side);
  const int64_t c = x.shape[x.dim(-3)], h = x.shape[x.dim(-2)], w = x.shape.back();
  if (side > std::min(h, w) || h % side != 0 || w % side != 0) refuseSquares(x, side);
  return rearranged(x, {c, h / side, side, w / side, side},
                    squares == Squares::Inner ? Dims{0, 2, 4, 1, 3} : Dims{2, 4, 0, 1, 3},
                    {c * side * side, h / side, w / side});
}

}  // namespace partita::arrays
