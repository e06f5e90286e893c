// Matrix products, and distances between rows.

#include <cmath>

#include "compiler/import/arrays/einsum.h"
#include "compiler/import/arrays/elementwise.h"
#include "compiler/import/arrays/reductions.h"
#include "compiler/import/torch/ops/operands.h"
#include "compiler/import/torch/ops/ops.h"
#include "ir/builder/experts.h"

namespace partita::torch_import {
namespace {

Array product(Call& call, const std::string& equation, const std::vector<std::string>& names) {
  std::vector<Array> operands;
  operands.reserve(names.size());
  for (const std::string& name : names) operands.push_back(call.operand(name, call.type()));
  call.ignore({"out_dtype"});
  return call.main(einsum(equation, operands));
}

Array plusBias(Call& call, const Array& x) {
  return call.has("bias") ? x + call.tensor("bias") : x;
}

Array linear(Call& call) {
  const bool isMatrix = call.tensor("weight").rank() == 2;
  return plusBias(call, product(call, isMatrix ? "...i,oi->...o" : "...i,i", {"input", "weight"}));
}

Array bilinear(Call& call) {
  return plusBias(call, product(call, "...i,oij,...j->...o", {"input1", "weight", "input2"}));
}

Array matmul(Call& call) {
  const auto [a, b] = promotedOperands(call);
  if (a.isEmpty() || b.isEmpty()) return broadcast(a.scalar(0), call.shape());
  return a.with(call.builder().matmul(a.value, b.value));
}

Array ofMatrices(Call& call) { return product(call, "...ik,...kj->...ij", {"self", "mat2"}); }

Array ofVector(Call& call) { return product(call, "ik,k", {"self", "vec"}); }

Array dot(Call& call) {
  return product(call, "k,k", {"self", call.has("tensor") ? "tensor" : "other"});
}

Array dotOfRows(Call& call) {
  const auto [x, y] = promotedOperands(call, "x", "y");
  const Array products = withADimension(x * y);
  return sumOver(products, {products.dim(call.integer("dim", -1))});
}

Array outer(Call& call) {
  const auto [a, b] = promotedOperands(call, "self", "vec2");
  const Array column = unsqueeze(a, {1});
  return a.type == DType::Bool ? column & b : column * b;
}

// beta * self + alpha * x. With a beta of 0, NaN in `self` has no effect.
Array accumulated(Call& call, const Array& x) {
  Array scaled = x * call.real("alpha", 1);
  const Array base = call.operand("self", x.type);
  const double beta = call.real("beta", 1);
  return beta == 0 ? scaled : scaled + base * beta;
}

Array addMatrices(Call& call) {
  return accumulated(call, product(call, "ik,kj", {"mat1", "mat2"}));
}

Array addVector(Call& call) { return accumulated(call, product(call, "ik,k", {"mat", "vec"})); }

Array addOuter(Call& call) { return accumulated(call, product(call, "i,j", {"vec1", "vec2"})); }

template <bool isSummed>
Array addBatches(Call& call) {
  const char* equation = isSummed ? "bik,bkj->ij" : "bik,bkj->bij";
  return accumulated(call, product(call, equation, {"batch1", "batch2"}));
}

Array einsumCall(Call& call) {
  std::vector<Array> operands = call.tensors("tensors");
  for (Array& operand : operands) operand = cast(operand, call.type());
  return einsum(call.text("equation"), operands, call.integers("path"));
}

Array contracted(const Array& a, const Array& b, const Dims& ofA, const Dims& ofB) {
  if (ofA.size() != ofB.size()) refuse("sums ", toString(ofA), " against ", toString(ofB));
  ir::FactorMap map{{ir::firstFactors(a.rank()), ir::firstFactors(b.rank(), a.rank())}};
  ir::Factors summed;
  for (auto [first, second] : llvm::zip(a.dims(ofA), b.dims(ofB))) {
    summed.push_back(map.operands[1][second] = map.operands[0][first]);
  }
  map.result = ir::without(ir::joined(map.operands[0], map.operands[1]), summed);
  return einsum(map.toString(), {a, b});
}

Array tensorDot(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return contracted(a, b, call.integers("dims_self"), call.integers("dims_other"));
}

Array inner(Call& call) {
  const auto [a, b] = promotedOperands(call);
  return a.rank() == 0 || b.rank() == 0 ? a * b : contracted(a, b, {-1}, {-1});
}

// Each operand lacks the dimensions that it is to be expanded along.
Array trilinear(Call& call) {
  const std::vector<Array> operands{call.tensor("i1"), call.tensor("i2"), call.tensor("i3")};
  const int64_t rank = operands[0].rank() + std::ssize(call.integers("expand1"));
  const auto allBut = [&](const std::string& name) {
    ir::Factors left;
    for (int64_t dim : call.integers(name)) left.push_back(checkedDim(dim, rank));
    return ir::without(ir::firstFactors(checkedShape(Shape(rank, 1)).size()), left);
  };
  const ir::FactorMap map{{allBut("expand1"), allBut("expand2"), allBut("expand3")},
                          allBut("sumdim")};
  call.ignore({"unroll_dim"});
  return einsum(map.toString(), operands);
}

// Rows are sorted by their experts, and `ends` says where each expert's rows end. Later rows give
// 0.
Array productOfExperts(Call& call, const Array& rows, const Array& weights, const Array& ends) {
  if (rows.rank() != 2 || weights.rank() != 3 || ends.shape != Shape{weights.shape[0]}) {
    refuse("takes only a matrix of rows, and a matrix and an offset for each expert");
  }
  const int64_t experts = weights.shape[0];
  const Array isPast = cast(ends, DType::I64) <= positions(call.builder(), rows.shape[0], 1);
  const Array expert = unsqueeze(sumOver(cast(isPast, DType::I64), {1}), {1});
  const mlir::Value result = ir::groupedDot(call.builder(), "sd,edf,sk->sf", rows.held(),
                                            weights.held(), atMost(expert, experts - 1).held());
  return replaced(call.main(rows.with(result)), equal(expert, experts), 0);
}

Array groupedMatrices(Call& call) {
  if (!call.has("offs")) return ofMatrices(call);
  call.ignore({"out_dtype"});
  return productOfExperts(call, call.tensor("self"), call.tensor("mat2"), call.tensor("offs"));
}

Array groupedMatricesOfTransformers(Call& call) {
  return productOfExperts(call, call.tensor("input"), call.tensor("weight"), call.tensor("offs"));
}

Array normOf(Call& call, const Array& x, int64_t dim, double order) {
  return vectorNorm(x, {x.dim(dim)}, order, call.training().has_value());
}

Array cosineSimilarity(Call& call) {
  const auto [first, second] = realOperands(call, "x1", "x2");
  const Shape shape = broadcastShapes(broadcastShapes(first.shape, second.shape), {1});
  const int64_t dim = checkedDim(call.integer("dim", 1), std::ssize(shape));
  const auto direction = [&](const Array& given) {
    // An operand is only stretched along the dimension that its length is measured in.
    Shape own = broadcastShapes(given.shape, Shape(shape.size(), 1));
    own[dim] = shape[dim];
    const Array x = broadcast(given, own);
    const Array length = unsqueeze(normOf(call, x, dim, 2), {dim});
    const Array bounded = atLeast(length, call.real("eps", 1e-8));
    // PyTorch's gradient passes the bound by.
    return x / (call.training() ? length + withoutGradient(bounded - length) : bounded);
  };
  const Array a = direction(first);
  const Array b = direction(second);
  const ir::Factors all = ir::firstFactors(shape.size());
  const ir::FactorMap map{{all, all}, ir::without(all, {static_cast<int>(dim)})};
  return einsum(map.toString(), {a, b});
}

Array pairwiseDistance(Call& call) {
  call.ignore({"keepdim"});
  const Array difference =
      withADimension(realDifference(call, "x1", "x2") + call.real("eps", 1e-6));
  return reshape(normOf(call, difference, -1, call.real("p", 2)), call.shape());
}

Array distance(Call& call) {
  const auto [a, b] = realOperands(call);
  const Array difference = a - b;
  return vectorNorm(difference, difference.dimsFrom(0), call.real("p", 2),
                    call.training().has_value());
}

// Of the rows of `difference`. Unlike in a norm, each of equal maxima gets the whole gradient.
Array lengths(Call& call, const Array& difference) {
  const double order = call.real("p", 2);
  if (difference.shape.back() == 0) return broadcast(difference.scalar(0), call.shape());
  Array length = normOf(call, difference, -1, order);
  if (!std::isinf(order) || !call.training()) return length;
  const Array sizes = absolute(difference);
  const Array largest = replaced(sizes, sizes < unsqueeze(length, {-1}), 0);
  return withSlope(withoutGradient(length), sumOver(largest, {length.rank()}), length.scalar(1));
}

Array distancesByProduct(Call& call) {
  const auto [a, b] = realOperands(call, "x1", "x2");
  const auto squares = [](const Array& x) { return sumOver(x * x, {x.rank() - 1}); };
  const Array products = call.main(einsum("...ik,...jk->...ij", {a, b}));
  const Array ofRows = unsqueeze(squares(a), {-1});
  const Array sum = ofRows + unsqueeze(squares(b), {-2}) - products * 2;
  return apply(Function::Sqrt, {atLeast(sum, 0)});
}

// A product is faster but loses digits. It is used where PyTorch uses it.
Array distancesBetween(Call& call) {
  constexpr int64_t kMostRowsWithoutProduct = 25;
  const auto [a, b] = realOperands(call, "x1", "x2");
  const int64_t mode = call.integer("compute_mode", 0);
  const bool hasManyRows =
      std::max(a.shape[a.dim(-2)], b.shape[b.dim(-2)]) > kMostRowsWithoutProduct;
  if (call.real("p", 2) == 2 && (mode == 1 || (mode == 0 && hasManyRows))) {
    return distancesByProduct(call);
  }
  const Array rows = unsqueeze(a, {-2});
  return lengths(call, rows - unsqueeze(b, {-3}));
}

Array distancesWithin(Call& call) {
  const Array x = call.tensor("self");
  const int64_t count = x.shape[x.dim(0)];
  if (count > KnownValues::kAffordable / std::max<int64_t>(count, 1)) {
    refuse("has too many pairs among ", count, " rows; use torch.cdist");
  }
  Dims firsts;
  Dims seconds;
  for (int64_t first = 0; first < count; ++first) {
    for (int64_t second = first + 1; second < count; ++second) {
      firsts.push_back(first);
      seconds.push_back(second);
    }
  }
  const auto rows = [&](const Dims& at) {
    return take(x, integers(call.builder(), {std::ssize(at)}, at), 0);
  };
  const Array from = rows(firsts);
  return lengths(call, from - rows(seconds));
}

}  // namespace

Translations productOps() {
  // clang-format off
  return {
      {"linear", linear}, {"bilinear", bilinear}, {"_trilinear", trilinear},
      {"matmul", matmul}, {"linalg_matmul", matmul}, {"mm", ofMatrices}, {"bmm", ofMatrices},
      {"mv", ofVector}, {"dot", dot}, {"vdot", dot}, {"linalg_vecdot", dotOfRows},
      {"inner", inner}, {"outer", outer}, {"ger", outer},
      {"addmm", addMatrices}, {"addmv", addVector}, {"addr", addOuter},
      {"baddbmm", addBatches<false>}, {"addbmm", addBatches<true>},
      {"einsum", einsumCall}, {"tensordot", tensorDot},
      {"_grouped_mm", groupedMatrices},
      {"transformers.grouped_mm_fallback", groupedMatricesOfTransformers},

      {"cosine_similarity", cosineSimilarity}, {"pairwise_distance", pairwiseDistance},
      {"dist", distance}, {"cdist", distancesBetween}, {"_cdist_forward", distancesBetween},
      {"_euclidean_dist", distancesByProduct},
      {"pdist", distancesWithin}, {"_pdist_forward", distancesWithin},
  };
  // clang-format on
}

}  // namespace partita::torch_import
