// Seeded graphs that mix every way of moving elements with the ops that read them.

#include <numeric>

#include "tests/passes/normalize/normalizing.h"

namespace partita::testing {
namespace {

constexpr int64_t kMostElements = 600;

class RandomGraph : public Model {
 public:
  // Graphs of integers must come out exactly the same, and may have ties.
  RandomGraph(unsigned seed, DType type) : Model(seed), type_(type) {
    values_.push_back(input(shapeOfSize(pick<int64_t>({12, 16, 24, 36, 60})), type, 9));
    for (int64_t steps = 3 + below(12); steps > 0; --steps) {
      const Value from = below(4) == 0 ? pick(values_) : values_.back();
      const Value next = ir::rankOf(from) == 0 ? builder.broadcast(from, {2, 3})
                         : below(3) == 0       ? compute(from)
                                               : move(from);
      if (elementCount(ir::shapeOf(next)) <= kMostElements) values_.push_back(next);
    }
    output(values_.back());
    output(pick(values_));
  }

 private:
  int64_t below(int64_t limit) { return random() % limit; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  int64_t divisorOf(int64_t size) { return std::gcd(size, 1 + below(size)); }

  Shape shapeOfSize(int64_t size) {
    Shape shape;
    for (int64_t cuts = below(4); cuts > 0; --cuts) {
      shape.push_back(divisorOf(size));
      size /= shape.back();
    }
    shape.insert(shape.begin() + below(shape.size() + 1), size);
    return shape;
  }

  // An earlier value, a constant or a new input, made to fit `shape`.
  Value partnerFor(const Shape& shape) {
    const Value earlier = pick(values_);
    if (elementCount(ir::shapeOf(earlier)) == elementCount(shape)) {
      return builder.reshape(earlier, shape);
    }
    Shape smaller = shape;
    for (int64_t& size : smaller) size = below(2) == 0 ? 1 : size;
    const Value source = below(2) == 0
                             ? input(smaller, type_)
                             : builder.constant(randomTensor(type_, smaller, random, 1 + below(3)));
    return builder.broadcast(source, shape);
  }

  Value move(Value x) {
    Shape shape = ir::shapeOf(x);
    const int64_t dim = below(shape.size());
    const int64_t size = shape[dim];
    switch (below(8)) {
      case 0:
      case 1:
        return builder.reshape(x, shapeOfSize(elementCount(shape)));
      case 2: {
        Shape order(shape.size());
        std::iota(order.begin(), order.end(), 0);
        for (size_t at = 1; at < order.size(); ++at) std::swap(order[at], order[below(at + 1)]);
        return builder.transpose(x, order);
      }
      case 3: {
        const auto step = pick<int64_t>({1, 1, 2, 3, -1, -2});
        const int64_t start = below(size);
        const int64_t most = (step > 0 ? size - 1 - start : start) / std::abs(step) + 1;
        return builder.slice(x, dim, start, below(2) == 0 ? most : 1 + below(most), step);
      }
      case 4: {
        const int64_t piece = divisorOf(size);
        std::vector<Value> parts;
        for (int64_t at = 0; at < size; at += piece) {
          parts.insert(parts.begin(), builder.slice(x, dim, at, piece));
        }
        return below(2) == 0 ? pick(parts) : builder.concatenate(parts, dim);
      }
      case 5:
        shape[dim] = divisorOf(size) * (1 + below(2));
        return builder.concatenate({x, below(3) == 0 ? x : partnerFor(shape)}, dim);
      case 6: {
        shape.insert(shape.begin() + dim, 1);
        const Value unsqueezed = builder.reshape(x, shape);
        shape[dim] = 2 + below(2);
        return builder.broadcast(unsqueezed, shape);
      }
      default: {
        const Shape count{1 + below(3), 1 + below(3)};
        const Shape steps{below(4) - 1, below(3) - 1};
        Shape indices = ir::stridedOffsets(count, steps, below(2 * size) - size);
        for (int64_t& index : indices) index %= size;
        return builder.take(x, integers(count, indices), dim, true);
      }
    }
  }

  Value compute(Value x) {
    Shape shape = ir::shapeOf(x);
    const int64_t dim = below(shape.size());
    switch (below(7)) {
      case 0:
        return builder.reduce(pick<ir::Combiner>({ir::Combiner::Sum, ir::Combiner::Max}), x, {dim});
      case 1:
        return builder.cumsum(x, dim);
      case 2:
        return isFloat(type_) ? builder.softmax(x, {dim}) : builder.argmax(x, dim, false, false);
      case 3:
        return builder.matmul(x, partnerFor({shape.back(), 1 + below(4)}));
      case 4:
        if (isFloat(type_)) return builder.norm({x, partnerFor(shape)}, {dim}, 0.5, below(2) == 0);
        return apply(Function::Select, {apply(Function::Less, {partnerFor(shape), integer(1)}), x,
                                        partnerFor(shape)});
      default:
        return apply(pick<Function>({Function::Add, Function::Sub, Function::Mul}),
                     {partnerFor(shape), x});
    }
  }

  DType type_;
  std::vector<Value> values_;
};

TEST(RandomGraphs, OfIntegersKeepTheirValuesExactly) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    ASSERT_TRUE(RandomGraph(seed, DType::I64).normalizes()) << "seed " << seed;
  }
}

TEST(RandomGraphs, OfFloatsKeepTheirValues) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    ASSERT_TRUE(RandomGraph(seed, DType::F32).normalizes()) << "seed " << seed;
  }
}

// partita-opt runs them in any order, on graphs that nothing has prepared.
TEST(RandomGraphs, SurvivePassesInAnyOrder) {
  const passes::PassList all = passes::normalizePasses({});
  for (unsigned seed = 0; seed < 1000; ++seed) {
    RandomGraph graph(seed, seed % 2 == 0 ? DType::I64 : DType::F32);
    passes::PassList drawn(6);
    for (mlir::PassAllocatorFunction& pass : drawn) pass = all[graph.random() % all.size()];
    ASSERT_TRUE(graph.keepsValues(drawn)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace partita::testing
