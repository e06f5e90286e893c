// The only file that includes cuDNN's frontend, which is slow to compile.

#include "backend/runtime/cuda/cudnn_attention.h"

#include <cudnn_frontend.h>

#include <map>
#include <unordered_map>

#include "backend/runtime/cuda/handles.h"

namespace partita::runtime {
namespace {

namespace frontend = cudnn_frontend;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;

enum TensorId : int64_t { kQuery = 1, kKey, kValue, kBias, kOut };

void checkCudnn(cudnnStatus_t status, const char* call) {
  if (status != CUDNN_STATUS_SUCCESS) fail(call, " failed: ", cudnnGetErrorString(status));
}

frontend::DataType_t cudnnTypeOf(DType type) {
  if (type == DType::BF16) return frontend::DataType_t::BFLOAT16;
  return type == DType::F16 ? frontend::DataType_t::HALF : frontend::DataType_t::FLOAT;
}

void describe(Tensor_attributes& attributes, TensorId id, const FusedAttention::Tensor& tensor) {
  attributes.set_uid(id)
      .set_data_type(cudnnTypeOf(tensor.type))
      .set_dim(std::vector<int64_t>(tensor.sizes.begin(), tensor.sizes.end()))
      .set_stride(std::vector<int64_t>(tensor.strides.begin(), tensor.strides.end()));
}

std::shared_ptr<Graph> graphOf(const FusedAttention& problem) {
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(cudnnTypeOf(problem.query.type))
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  const auto input = [&](TensorId id, const char* name, const FusedAttention::Tensor& tensor) {
    Tensor_attributes attributes;
    describe(attributes.set_name(name), id, tensor);
    return graph->tensor(attributes);
  };

  frontend::graph::SDPA_attributes options;
  options.set_name("attention").set_generate_stats(false).set_attn_scale(problem.scale);
  if (problem.bias) options.set_bias(input(kBias, "bias", *problem.bias));
  if (problem.diagonal != FusedAttention::Diagonal::None) {
    options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
        problem.diagonal == FusedAttention::Diagonal::TopLeft
            ? frontend::DiagonalAlignment_t::TOP_LEFT
            : frontend::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  if (problem.window != 0) options.set_diagonal_band_left_bound(static_cast<int>(problem.window));

  const auto results =
      graph->sdpa(input(kQuery, "query", problem.query), input(kKey, "key", problem.key),
                  input(kValue, "value", problem.value), options);
  describe(results[0]->set_output(true), kOut, problem.out);
  return graph;
}

class FrontendAttention final : public CudnnAttention {
 public:
  explicit FrontendAttention(Device& device) : device_(device) {
    cudnnHandle_t library = nullptr;
    checkCudnn(cudnnCreate(&library), "cudnnCreate");
    library_.reset(library);
    checkCudnn(cudnnSetStream(library, static_cast<cudaStream_t>(device.stream())),
               "cudnnSetStream");
  }

  std::optional<std::string> queue(const FusedAttention& problem,
                                   const AttentionOperands& operands) override {
    auto known = plans_.find(problem);
    if (known == plans_.end()) known = plans_.emplace(problem, makePlan(problem)).first;
    const Plan& plan = known->second;
    if (!plan.graph) return plan.refusal;

    std::unordered_map<int64_t, void*> addresses = {{kQuery, const_cast<void*>(operands.query)},
                                                    {kKey, const_cast<void*>(operands.key)},
                                                    {kValue, const_cast<void*>(operands.value)},
                                                    {kOut, operands.out}};
    if (problem.bias) addresses[kBias] = const_cast<void*>(operands.bias);
    frontend::error_t status = plan.graph->execute(library_.get(), addresses, plan.workspace);
    if (status.is_bad()) fail("cuDNN's attention failed: ", status.get_message());
    return std::nullopt;
  }

 private:
  struct Plan {
    std::shared_ptr<Graph> graph;  // Null if there is a refusal.
    std::byte* workspace = nullptr;
    std::string refusal;
  };

  Plan makePlan(const FusedAttention& problem) {
    const std::shared_ptr<Graph> graph = graphOf(problem);
    int64_t workspaceBytes = 0;
    try {
      frontend::error_t status = graph->build(library_.get(), {frontend::HeurMode_t::A});
      if (status.is_good()) status = graph->get_workspace_size(workspaceBytes);
      if (status.is_bad()) return {.refusal = "cuDNN says: " + status.get_message()};
    } catch (const frontend::cudnnException& error) {
      return {.refusal = concat("cuDNN says: ", error.what())};
    }
    return {graph, device_.allocate(workspaceBytes)};
  }

  Device& device_;
  Owned<cudnnHandle_t, cudnnDestroy> library_;
  std::map<FusedAttention, Plan> plans_;
};

}  // namespace

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& device) {
  return std::make_unique<FrontendAttention>(device);
}

}  // namespace partita::runtime
