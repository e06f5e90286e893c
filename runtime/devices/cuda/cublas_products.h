#pragma once

#include <cublasLt.h>

#include <map>
#include <optional>
#include <vector>

#include "runtime/core/device.h"
#include "runtime/devices/cuda/handles.h"
#include "runtime/devices/cuda/portable/product.h"
#include "runtime/devices/cuda/portable/timing_cache.h"

namespace partita::runtime {

// Products on cuBLASLt. The first product of a kind makes its plan, which may allocate and wait for
// the GPU; later ones only queue work, and so can be captured.
class CublasProducts {
 public:
  // With `tunes`, a plan times the heuristic's leading algorithms, unless an earlier run has.
  CublasProducts(Device& device, std::byte* workspace, bool tunes);

  // A ProductLibrary.
  bool queue(const Product& product);

 private:
  using MatrixLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    MatrixLayout a, b, out;
    cublasLtMatmulAlgo_t algorithm = {};
  };

  std::optional<Plan> makePlan(const Product& product);
  std::vector<cublasLtMatmulAlgo_t> suggestAlgorithms(const Plan& plan, const Product& product);
  cublasStatus_t call(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
                      const Product& product);
  void tune(Plan& plan, const std::vector<cublasLtMatmulAlgo_t>& rivals, const Product& product);
  double time(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm, const Product& product);
  std::vector<uint64_t> fingerprint(const Product& product);

  Device& device_;
  cudaStream_t stream_;
  std::optional<TimingCache> timings_;  // If it tunes.
  Owned<cublasLtHandle_t, cublasLtDestroy> library_;
  std::byte* workspace_;
  std::map<std::vector<int64_t>, std::optional<Plan>> plans_;
};

}  // namespace partita::runtime
