// cuBLASLt is column-major, so it is asked for out^T = b^T a^T: its A is our b, and its B our a.

#include "runtime/devices/cuda/cublas_products.h"
#include "base/support/checksum.h"

#include <algorithm>
#include <limits>

#include "runtime/devices/cuda/portable/own_kernels.h"

namespace partita::runtime {
namespace {

constexpr int kMostAlgorithms = 8;

void checkCublas(cublasStatus_t status, const char* call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(call, " failed: ", cublasLtGetStatusString(status));
}

// In these three, T must be the type that cublasLt.h gives for the attribute.
template <class T>
void set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t key, T value) {
  checkCublas(
      cublasLtMatmulDescSetAttribute(operation, key, static_cast<const void*>(&value), sizeof(T)),
      "cublasLtMatmulDescSetAttribute");
}

template <class T>
void set(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t key, T value) {
  checkCublas(cublasLtMatrixLayoutSetAttribute(layout, key, &value, sizeof(T)),
              "cublasLtMatrixLayoutSetAttribute");
}

template <class T>
void set(cublasLtMatmulPreference_t preference, cublasLtMatmulPreferenceAttributes_t key, T value) {
  checkCublas(cublasLtMatmulPreferenceSetAttribute(preference, key, &value, sizeof(T)),
              "cublasLtMatmulPreferenceSetAttribute");
}

cudaDataType cudaTypeOf(DType type) {
  if (type == DType::F32) return CUDA_R_32F;
  if (type == DType::BF16) return CUDA_R_16BF;
  if (type == DType::F16) return CUDA_R_16F;
  if (type == DType::F8E4M3) return CUDA_R_8F_E4M3;
  if (type == DType::F8E5M2) return CUDA_R_8F_E5M2;
  fail("products take f32, bf16, f16 or FP8, not ", nameOf(type));
}

cublasLtEpilogue_t epilogueOf(Activation activation, bool hasBias) {
  if (activation == Activation::Relu) {
    return hasBias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
  }
  if (activation == Activation::GeluTanh) {
    return hasBias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
  }
  return hasBias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// FP8 keeps the library's default sums, which it moves to f32 as it goes. Its faster ones lose
// bits.
void setPointers(cublasLtMatmulDesc_t operation, const Product& product) {
  if (product.bias) set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias);
  if (const float* scale = product.problem.fp8.scale) {
    set<const void*>(operation, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scale);
  }
}

// What every row of each operand is aligned to, in bytes, up to the library's default of 256.
struct Alignments {
  uint32_t a, b, residual, out;
};

Alignments alignmentsOf(const Product& product) {
  const Matmul& p = product.problem;
  const auto of = [](const std::byte* start, DType type, int64_t pitch, int64_t stride) {
    const uint64_t bits =
        reinterpret_cast<uintptr_t>(start) | (pitch | stride) * byteWidth(type) | 256;
    return static_cast<uint32_t>(bits & (~bits + 1));
  };
  return {
      of(product.a, p.typeOfA(), p.pitchA, p.strideA),
      of(product.b, p.typeOfB(), p.pitchB, p.strideB),
      of(product.residual ? product.residual : product.out, p.outType(), p.pitchOut, p.strideOut),
      of(product.out, p.outType(), p.pitchOut, p.strideOut)};
}

uint32_t checksumOfAlgorithm(const cublasLtMatmulAlgo_t& algorithm) {
  return checksumOf({reinterpret_cast<const char*>(algorithm.data), sizeof(algorithm.data)});
}

bool addsToOut(const Product& product) { return product.residual == product.out; }

// All that a plan depends on. One that starts a sum also serves the products that add to it.
std::vector<int64_t> kindOf(const Product& product) {
  // Naming every field makes a new one a compile error here.
  const auto& [type, batch, m, n, k, transposeA, transposeB, pitchA, pitchB, pitchOut, strideA,
               strideB, strideOut, activation, isWide, narrowB, mayPackB, fp8] = product.problem;
  const Alignments aligned = alignmentsOf(product);
  std::vector<int64_t> kind;
  const auto add = [&](auto... values) { (kind.push_back(static_cast<int64_t>(values)), ...); };
  add(type, batch, m, n, k, transposeA, transposeB, activation, isWide);
  add(pitchA, pitchB, pitchOut, strideA, strideB, strideOut);
  add(product.bias != nullptr, product.residual != nullptr && !addsToOut(product));
  add(aligned.a, aligned.b, aligned.residual, aligned.out);
  if (fp8.exist) add(fp8.a, fp8.b, fp8.scale != nullptr);
  return kind;
}

}  // namespace

CublasProducts::CublasProducts(Device& device, std::byte* workspace, bool tunes)
    : device_(device), stream_(static_cast<cudaStream_t>(device.stream())), workspace_(workspace) {
  cublasLtHandle_t library = nullptr;
  checkCublas(cublasLtCreate(&library), "cublasLtCreate");
  library_.reset(library);
  if (!tunes) return;
  int gpu = 0;
  cudaDeviceProp properties = {};
  checkCuda(cudaGetDevice(&gpu), "cudaGetDevice");
  checkCuda(cudaGetDeviceProperties(&properties, gpu), "cudaGetDeviceProperties");
  timings_.emplace(concat("products ", properties.name, " ", cublasLtGetVersion()));
}

bool CublasProducts::queue(const Product& product) {
  std::vector<int64_t> kind = kindOf(product);
  auto known = plans_.find(kind);
  if (known == plans_.end()) {
    known = plans_.emplace(std::move(kind), makePlan(product)).first;
    if (addsToOut(product)) return known->second.has_value();
  }
  const std::optional<Plan>& plan = known->second;
  if (plan) checkCublas(call(*plan, plan->algorithm, product), "cublasLtMatmul");
  return plan.has_value();
}

std::optional<CublasProducts::Plan> CublasProducts::makePlan(const Product& product) {
  const Matmul& p = product.problem;
  const auto layoutOf = [&](DType type, bool isTransposed, int64_t rows, int64_t columns,
                            int64_t pitch, int64_t stride) {
    if (isTransposed) std::swap(rows, columns);
    cublasLtMatrixLayout_t layout = nullptr;
    checkCublas(cublasLtMatrixLayoutCreate(&layout, cudaTypeOf(type), columns, rows, pitch),
                "cublasLtMatrixLayoutCreate");
    MatrixLayout owner(layout);
    set<int32_t>(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(p.batch));
    set<int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride);
    return owner;
  };
  Plan plan{.a = layoutOf(p.typeOfA(), p.transposeA, p.m, p.k, p.pitchA, p.strideA),
            .b = layoutOf(p.typeOfB(), p.transposeB, p.k, p.n, p.pitchB, p.strideB),
            .out = layoutOf(p.outType(), false, p.m, p.n, p.pitchOut, p.strideOut)};

  // This compute type is true f32, with no TF32.
  cublasLtMatmulDesc_t operation = nullptr;
  checkCublas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              "cublasLtMatmulDescCreate");
  plan.operation.reset(operation);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, p.transposeB ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, p.transposeA ? CUBLAS_OP_T : CUBLAS_OP_N);
  set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
                epilogueOf(p.activation, product.bias != nullptr));
  setPointers(operation, product);

  // Trying an algorithm is harmless unless it adds to its result. The first that runs is then the
  // product itself.
  std::vector<cublasLtMatmulAlgo_t> algorithms = suggestAlgorithms(plan, product);
  while (!algorithms.empty()) {
    plan.algorithm = algorithms.front();
    algorithms.erase(algorithms.begin());
    const cublasStatus_t status = call(plan, plan.algorithm, product);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) continue;
    checkCublas(status, "cublasLtMatmul");
    if (timings_ && !algorithms.empty() && !addsToOut(product)) tune(plan, algorithms, product);
    return plan;
  }
  return std::nullopt;
}

std::vector<cublasLtMatmulAlgo_t> CublasProducts::suggestAlgorithms(const Plan& plan,
                                                                    const Product& product) {
  cublasLtMatmulPreference_t wish = nullptr;
  checkCublas(cublasLtMatmulPreferenceCreate(&wish), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wish);
  const Alignments aligned = alignmentsOf(product);
  set<uint64_t>(wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kProductWorkspaceBytes);
  set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, aligned.b);
  set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, aligned.a);
  set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, aligned.residual);
  set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, aligned.out);
  // The other ways of splitting k round their partial sums to the result's type.
  set<uint32_t>(wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);

  cublasLtMatmulHeuristicResult_t results[kMostAlgorithms] = {};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      library_.get(), plan.operation.get(), plan.b.get(), plan.a.get(), plan.out.get(),
      plan.out.get(), wish, kMostAlgorithms, results, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE) return {};
  checkCublas(status, "cublasLtMatmulAlgoGetHeuristic");
  std::vector<cublasLtMatmulAlgo_t> algorithms;
  for (int at = 0; at < found; ++at) {
    if (results[at].state == CUBLAS_STATUS_SUCCESS) algorithms.push_back(results[at].algo);
  }
  return algorithms;
}

cublasStatus_t CublasProducts::call(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
                                    const Product& product) {
  setPointers(plan.operation.get(), product);
  const float alpha = 1, beta = product.residual ? 1 : 0;
  return cublasLtMatmul(
      library_.get(), plan.operation.get(), &alpha, product.b, plan.b.get(), product.a,
      plan.a.get(), &beta, product.residual ? product.residual : product.out, plan.out.get(),
      product.out, plan.out.get(), &algorithm, workspace_, kProductWorkspaceBytes, stream_);
}

// The plan's algorithm has just run. A rival replaces it only if it gives the same bits, so that
// the luck of a timing cannot make runs, or ranks that hold copies, differ.
void CublasProducts::tune(Plan& plan, const std::vector<cublasLtMatmulAlgo_t>& rivals,
                          const Product& product) {
  constexpr double kBeyondNoise = 0.98;
  const std::vector<int64_t> kind = kindOf(product);
  const std::optional<uint32_t> winner = timings_->find(kind);
  if (winner == checksumOfAlgorithm(plan.algorithm)) return;
  const std::vector<uint64_t> wanted = fingerprint(product);
  const auto agrees = [&](const cublasLtMatmulAlgo_t& rival) {
    return call(plan, rival, product) == CUBLAS_STATUS_SUCCESS && fingerprint(product) == wanted;
  };
  // The file saves only the timing, so it cannot change a result.
  for (const cublasLtMatmulAlgo_t& rival : rivals) {
    if (winner != checksumOfAlgorithm(rival) || !agrees(rival)) continue;
    plan.algorithm = rival;
    return;
  }
  double best = time(plan, plan.algorithm, product);
  for (const cublasLtMatmulAlgo_t& rival : rivals) {
    if (!agrees(rival)) continue;
    if (const double taken = time(plan, rival, product); taken < kBeyondNoise * best) {
      best = taken;
      plan.algorithm = rival;
    }
  }
  timings_->add(kind, checksumOfAlgorithm(plan.algorithm));
}

// In a graph, as the step will run: launching takes longer than a small product does.
double CublasProducts::time(const Plan& plan, const cublasLtMatmulAlgo_t& algorithm,
                            const Product& product) {
  constexpr double kMultipliesToTime = 1e11;
  constexpr int kTrials = 3;
  const Matmul& p = product.problem;
  const double multiplies = static_cast<double>(p.batch * p.m * p.n) * static_cast<double>(p.k);
  const auto repeats = static_cast<int>(std::clamp(kMultipliesToTime / multiplies, 1.0, 16.0));
  const Replay replay = capture(stream_, [&] {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      checkCublas(call(plan, algorithm, product), "cublasLtMatmul");
    }
  });
  Stopwatch stopwatch;
  double least = std::numeric_limits<double>::infinity();
  for (int trial = 0; trial < kTrials; ++trial) {
    stopwatch.time(stream_,
                   [&] { checkCuda(cudaGraphLaunch(replay.get(), stream_), "cudaGraphLaunch"); });
    least = std::min(least, stopwatch.milliseconds());
  }
  return least;
}

// The workspace is free between products.
std::vector<uint64_t> CublasProducts::fingerprint(const Product& product) {
  std::vector<uint64_t> words(kFingerprintWords);
  launchFingerprint(product.problem, product.out, reinterpret_cast<uint64_t*>(workspace_), stream_);
  device_.download(words.data(), workspace_, kFingerprintWords * sizeof(uint64_t));
  return words;
}

}  // namespace partita::runtime
