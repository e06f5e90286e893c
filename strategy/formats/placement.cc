#include "strategy/formats/placement.h"

#include <numeric>

#include "strategy/plan/mesh.h"

namespace partita {
namespace {

// As doubles, since a file's sizes may be anything.
double productOf(const Shape& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
}

// The digits of a rank that number its slice, each as a stride and a base, with neighbours merged.
std::vector<std::pair<int64_t, int64_t>> digitsOf(const Mesh& mesh, const std::vector<Axes>& dims) {
  const Shape strides = rowMajorStrides(mesh.sizes);
  std::vector<std::pair<int64_t, int64_t>> digits;
  for (const Axes& axes : dims) {
    for (int axis : axes) {
      if (digits.empty() || digits.back().first != strides[axis] * mesh.sizes[axis]) {
        digits.emplace_back(0, 1);
      }
      digits.back() = {strides[axis], digits.back().second * mesh.sizes[axis]};
    }
  }
  return digits;
}

}  // namespace

bool hasAxes(const PlannedTensor& tensor) {
  const size_t count = tensor.layout.dims.size();
  if (tensor.shape.empty()) return tensor.factors.empty() && count == tensor.slices.size();
  constexpr double kMostElements = 0x1p53;
  return count == tensor.factors.size() && productOf(tensor.factors) == productOf(tensor.shape) &&
         productOf(tensor.shape) < kMostElements;
}

std::vector<size_t> dimensionsOfFactors(const Shape& shape, const Shape& factors) {
  std::vector<size_t> dims;
  size_t dim = 0;
  int64_t before = 1, through = shape.front();
  for (int64_t size : factors) {
    while (dim + 1 < shape.size() && through <= before) through *= shape[++dim];
    dims.push_back(dim);
    before *= size;
  }
  return dims;
}

Shape slicesOf(const Mesh& mesh, const PlannedTensor& tensor, const Layout& layout) {
  Shape counts = countsOf(mesh, layout.dims);
  if (tensor.shape == tensor.factors) return counts;
  if (tensor.shape.empty()) return {};
  Shape slices(tensor.shape.size(), 1);
  const std::vector<size_t> dims = dimensionsOfFactors(tensor.shape, tensor.factors);
  for (size_t at = 0; at < dims.size(); ++at) slices[dims[at]] *= counts[at];
  return slices;
}

std::optional<Shape> resultFactorsOf(const PlannedOp& op) {
  const size_t arrow = op.factors.find("->");
  if (arrow == std::string::npos) return std::nullopt;
  Shape sizes;
  for (const char letter : op.factors.substr(arrow + 2)) {
    if (kFactorLetters.find(letter) >= op.sizes.size()) return std::nullopt;
    sizes.push_back(op.sizes[kFactorLetters.find(letter)]);
  }
  return sizes.size() == op.held.dims.size() ? std::optional(sizes) : std::nullopt;
}

bool placesAlike(const Mesh& firstMesh, const std::vector<Axes>& first, const Mesh& secondMesh,
                 const std::vector<Axes>& second) {
  const bool cutsAlike =
      first.size() != second.size() || countsOf(firstMesh, first) == countsOf(secondMesh, second);
  return cutsAlike && digitsOf(firstMesh, first) == digitsOf(secondMesh, second);
}

}  // namespace partita
