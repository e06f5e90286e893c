#include "compiler/import/arrays/pooling.h"

#include "ir/dialect/types.h"
#include "ir/dialect/windows.h"

namespace partita::arrays {
namespace {

// Over the dimensions from `first` on.
Array pooled(ir::Pooling pooling, const Array& x, int64_t first, llvm::ArrayRef<Sliding> slidings,
             bool isAdaptive, double scale = 1) {
  ir::Builder& builder = *x.builder;
  const ir::Term values = ir::Builder::plain(x.held());
  const bool isPlace = pooling == ir::Pooling::ArgMax;
  ir::TermBuilder::OpSpec spec{.type = isPlace ? DType::I64 : DType::F32, .result = values.factors};
  std::vector<WindowAxis> axes;
  for (const Sliding& along : slidings) {
    int& factor = spec.result[first + std::ssize(axes)];
    factor += static_cast<int>(x.rank());
    spec.newSizes[factor] = along.count;
    axes.push_back(along.axis());
  }
  spec.attributes = ir::windowAttributes(builder.context(), axes);
  spec.attributes.emplace_back("pooling", ir::PoolingAttr::get(builder.context(), pooling));
  if (scale != 1) spec.attributes.push_back(builder.attribute("scale", scale));
  builder.addFlag(spec, "adaptive", isAdaptive);
  return x.with(builder.create<ir::PoolOp>({values}, spec).value, isPlace ? DType::I64 : x.type);
}

// The op takes three dimensions. From the last ones, so that the first of ties still wins.
Array pooledInTurns(ir::Pooling pooling, const Pool& pool, Array x, double scale = 1) {
  const int64_t first = x.rank() - std::ssize(pool.slidings);
  for (llvm::ArrayRef<Sliding> left = pool.slidings; !left.empty();) {
    const llvm::ArrayRef<Sliding> some = left.take_back(kWindowAxes);
    left = left.drop_back(some.size());
    x = pooled(pooling, x, first + std::ssize(left), some, pool.isAdaptive,
               std::exchange(scale, 1));
  }
  return x;
}

// Integers of up to 16 bits are exact as floats.
bool suitsFloats(const Array& x) { return isFloat(x.type) || byteWidth(x.type) <= 2; }

Array asFloats(const Array& x) { return isFloat(x.type) ? x : cast(x, DType::F32); }

int64_t countIn(const Sliding& along, int64_t window, bool isAdaptive, Pool::Counted counted) {
  if (isAdaptive) {
    return ceilDiv((window + 1) * along.size, along.count) - window * along.size / along.count;
  }
  if (counted == Pool::Counted::All) return along.kernel;
  const bool hasPadding = counted == Pool::Counted::Padding;
  const auto tapsBefore = [&](int64_t place) {
    const int64_t distance = std::max<int64_t>(place - window * along.stride, 0);
    return std::min(ceilDiv(distance, along.dilation), along.kernel);
  };
  return tapsBefore(along.before + along.size + (hasPadding ? along.after : 0)) -
         tapsBefore(hasPadding ? 0 : along.before);
}

bool isOneWindow(const Sliding& along) {
  return along.count == 1 && along.before == 0 && along.kernel == along.size &&
         along.span() == along.size && along.after == 0;
}

}  // namespace

Pool Pool::adaptive(const Array& x, const Shape& counts) {
  x.held();
  if (counts.empty() || counts.size() > x.shape.size()) {
    refuse("cannot pool ", toString(x.shape), " to ", toString(counts));
  }
  Pool pool{x};
  for (auto [size, count] : llvm::zip(llvm::ArrayRef(x.shape).take_back(counts.size()), counts)) {
    Sliding& along = pool.slidings.emplace_back(Sliding{.size = size, .count = count});
    along.check();
    along.kernel = along.stride = ceilDiv(size, count);
    pool.isAdaptive |= size % count != 0;
  }
  return pool;
}

Array Pool::max() const {
  if (suitsFloats(x)) {
    const Array largest = pooledInTurns(ir::Pooling::Max, *this, asFloats(x));
    return isFloat(x.type) ? largest : cast(largest, x.type);
  }
  if (isAdaptive) refuse("cannot pool ", nameOf(x.type), " in unequal windows");
  const DType held = ir::computeTypeFor(x.type);
  const Array lowest =
      Array::of(*x.builder, x.type, {held, {}, {ir::identityOf(Reduction::Max, held)}});
  Dims taps;
  for (int64_t at = 0; at < std::ssize(slidings); ++at) {
    taps.push_back(x.rank() - std::ssize(slidings) + 2 * at + 1);
  }
  return reduce(Combiner::Max, unfolded(x, slidings, lowest), taps);
}

Array Pool::argmax() const {
  if (!suitsFloats(x)) refuse("has no indices for ", nameOf(x.type));
  return pooled(ir::Pooling::ArgMax, asFloats(x), x.rank() - std::ssize(slidings), slidings,
                isAdaptive);
}

Array Pool::sum(double scale) const { return pooledInTurns(ir::Pooling::Sum, *this, x, scale); }

Outcome Pool::average(Counted counted) const {
  double taps = 1;
  for (const Sliding& along : slidings) taps *= static_cast<double>(along.kernel);
  if (isFloat(x.type) && llvm::all_of(slidings, isOneWindow)) {
    // Unlike a pool, a sum can be split along the space.
    const Dims space = x.dimsFrom(x.rank() - std::ssize(slidings));
    const Array sums = reduce(Combiner::Sum, x, space);
    return {sums, unsqueeze(sums / x.scalar(taps), space)};
  }
  const Array means = sum(1 / taps);
  std::optional<Array> correction;
  for (auto [axis, along] : llvm::enumerate(slidings)) {
    const auto factorOf = [&](int64_t window) {
      return static_cast<double>(along.kernel) /
             static_cast<double>(countIn(along, window, isAdaptive, counted));
    };
    if (!isAdaptive && factorOf(0) == 1 && factorOf(along.count - 1) == 1) continue;
    constexpr int64_t kMostUnequal = int64_t{1} << 24;
    if (along.count > kMostUnequal) refuse("has more than ", kMostUnequal, " unequal windows");
    std::vector<double> factors(along.count);
    for (int64_t window = 0; window < along.count; ++window) factors[window] = factorOf(window);
    Shape shape(slidings.size() - axis, 1);
    shape[0] = along.count;
    const Array some =
        Array::of(*x.builder, x.type, ir::Tensor::ofReals(DType::F32, shape, factors));
    correction = correction ? *correction * some : some;
  }
  return {means, correction ? means * *correction : means};
}

}  // namespace partita::arrays
