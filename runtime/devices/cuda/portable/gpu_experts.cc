#include "runtime/devices/cuda/portable/gpu_experts.h"

#include <algorithm>

#include "runtime/devices/cuda/portable/grouped_trial.h"
#include "runtime/devices/cuda/portable/narrow_products.h"
#include "runtime/devices/cuda/portable/product.h"
#include "runtime/kernels/expert_rules.h"

namespace partita::runtime {
namespace {

// Up to here, tiles would be nearly empty and too few to draw on all of the memory's bandwidth.
constexpr int64_t kMostTokensByRow = 4;

// The workspace holds what the library's kernel needs, then the list, and then a trial's arrays.
constexpr int64_t kListBytes = int64_t{1} << 20, kMostListed = kListBytes / 64;
constexpr int64_t kTrialStart = kListKernelWorkspaceBytes + kListBytes;
static_assert(kTrialStart + kTrialBytes <= kProductWorkspaceBytes);

ProductList listAt(std::byte* start, int64_t count) {
  const auto take = [&]<class Entry>(Entry*& array) {
    array = reinterpret_cast<Entry*>(start);
    start += count * sizeof(Entry);
  };
  ProductList list{.count = static_cast<int32_t>(count)};
  take(list.a);
  take(list.b);
  take(list.out);
  take(list.pitchA);
  take(list.pitchB);
  take(list.pitchOut);
  take(list.sizes);
  return list;
}

// The tiles that run at once should share operands, so the walk takes the shorter side.
bool isBetterAlongN(const GroupedMatmul& p) {
  constexpr int64_t kAlwaysShort = 8192;
  const int64_t m = kernels::givesWeights(p) ? p.k : p.routing.mostRows() / p.routing.experts;
  return p.n <= std::max(m, kAlwaysShort);
}

[[noreturn]] void failInLibrary(const std::string& what) {
  fail(what, "; set ", kWithoutCutlass, "=1 to use a slower kernel");
}

}  // namespace

void GpuExperts::matmul(const GroupedMatmul& p, const int32_t* table, const void* a, const void* b,
                        void* out) {
  const bool givesWeights = kernels::givesWeights(p);
  if (p.n == 0 || (givesWeights ? p.routing.experts * p.k : p.routing.mostRows()) == 0) return;
  const GroupedProduct product{p, table, a, b, out};
  if (p.narrowB.isNarrow()) {
    if (!launchFewNarrowRows(product, device_.stream()))
      launchTiledProduct(product, device_.stream());
    return;
  }
  if (!givesWeights && p.routing.tokens <= kMostTokensByRow && hasAlignedRows(product)) {
    return launchProductByRow(product, device_.stream());
  }
  const ListKernel kernel = libraryKernelFor(product);
  if (!kernel) return launchTiledProduct(product, device_.stream());
  if (!tried_.contains({kernel, p.accumulates})) {
    const auto walking = [&](bool alongN) -> GroupedQueue {
      return [=, this](const GroupedProduct& trial) { queueInLibrary(kernel, trial, alongN); };
    };
    const std::optional<std::string> fault = findTrialFault(
        device_, library_.workspace() + kTrialStart, p, {walking(false), walking(true)});
    if (fault) failInLibrary("a grouped product of CUTLASS's is wrong on this GPU: " + *fault);
    tried_.emplace(kernel, p.accumulates);
  }
  queueInLibrary(kernel, product, isBetterAlongN(p));
}

ListKernel GpuExperts::libraryKernelFor(const GroupedProduct& product) const {
  const GroupedMatmul& p = product.problem;
  if (!library_.kernelFor || p.type == DType::F32 || p.k == 0) return nullptr;
  const auto refuse = [&](const char* reason) {
    library_.note(concat("a grouped product runs in a slower kernel than CUTLASS's: ", reason));
    return nullptr;
  };
  if (p.type != DType::BF16) return refuse("its type is not bf16");
  if (!hasAlignedRows(product)) return refuse("a width or an offset is not a multiple of 8");
  if (std::min({p.pitchA, p.pitchB, p.pitchOut}) == 0) return refuse("an operand is broadcast");
  if (std::max(p.n, p.k) > INT32_MAX || p.routing.experts > kMostListed) {
    return refuse("it is too large");
  }
  const ListKernel kernel = p.fp8.exist ? library_.fp8KernelFor(p.fp8.a == DType::F8E5M2)
                                        : library_.kernelFor(transposedOperand(p), p.isWide);
  return kernel ? kernel : refuse("the runtime was built without that kernel");
}

void GpuExperts::queueInLibrary(ListKernel kernel, const GroupedProduct& product,
                                bool walksAlongN) {
  std::byte* workspace = library_.workspace();
  const ProductList list =
      listAt(workspace + kListKernelWorkspaceBytes, product.problem.routing.experts);
  launchListProducts(product, list, device_.stream());
  const char* failure =
      kernel({list, product.problem.accumulates, walksAlongN, workspace, device_.stream()});
  if (failure) failInLibrary(concat("CUTLASS could not start a grouped product: ", failure));
}

}  // namespace partita::runtime
