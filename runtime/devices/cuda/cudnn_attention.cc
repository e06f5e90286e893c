#include "runtime/devices/cuda/cudnn_attention.h"

#include <map>
#include <unordered_map>

#include "runtime/devices/cuda/cudnn_handle.h"

namespace partita::runtime {
namespace {

using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;

enum TensorId : int64_t {
  kQuery = 1,
  kKey,
  kValue,
  kBias,
  kOut,
  kStatistics,
  kOutGradient,
  kQueryGradient,
  kKeyGradient,
  kValueGradient,
  kQueryLengths,
  kKeyLengths
};

using Addresses = std::map<TensorId, const void*>;

void describe(Tensor_attributes& attributes, TensorId id, const FusedAttention::Tensor& tensor) {
  attributes.set_uid(id)
      .set_data_type(cudnnTypeOf(tensor.type))
      .set_dim(std::vector<int64_t>(tensor.sizes.begin(), tensor.sizes.end()))
      .set_stride(std::vector<int64_t>(tensor.strides.begin(), tensor.strides.end()));
}

std::shared_ptr<Tensor_attributes> addInput(Graph& graph, TensorId id,
                                            const FusedAttention::Tensor& tensor) {
  Tensor_attributes attributes;
  describe(attributes.set_name(concat("input", int64_t{id})), id, tensor);
  return graph.tensor(attributes);
}

// What the two directions must agree on.
template <class Options>
Options optionsOf(Graph& graph, const FusedAttention& problem) {
  Options options;
  options.set_name("attention").set_attn_scale(problem.scale);
  if (problem.bias) options.set_bias(addInput(graph, kBias, *problem.bias));
  if (problem.diagonal != FusedAttention::Diagonal::None) {
    options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
        problem.diagonal == FusedAttention::Diagonal::TopLeft
            ? frontend::DiagonalAlignment_t::TOP_LEFT
            : frontend::DiagonalAlignment_t::BOTTOM_RIGHT);
  }
  if (problem.window != 0) options.set_diagonal_band_left_bound(static_cast<int>(problem.window));
  return options;
}

void addForward(Graph& graph, const FusedAttention& problem) {
  auto options = optionsOf<frontend::graph::SDPA_attributes>(graph, problem);
  options.set_generate_stats(problem.statistics.has_value());
  const auto results =
      graph.sdpa(addInput(graph, kQuery, problem.query), addInput(graph, kKey, problem.key),
                 addInput(graph, kValue, problem.value), options);
  describe(results[0]->set_output(true), kOut, problem.out);
  if (problem.statistics) describe(results[1]->set_output(true), kStatistics, *problem.statistics);
}

// For such keys the frontend may add a padding mask of its own, whose lengths a captured graph
// reads from host memory that is gone. Giving it lengths on the GPU prevents that.
bool needsLengths(const FusedAttention& problem) {
  return problem.gradients && problem.key.sizes[2] % 128 != 0;
}

void addBackward(Graph& graph, const FusedAttention& problem,
                 const FusedAttention::Gradients& gradients,
                 const FusedAttention::Tensor& statistics, bool isDeterministic) {
  auto options = optionsOf<frontend::graph::SDPA_backward_attributes>(graph, problem);
  options.set_deterministic_algorithm(isDeterministic);
  if (needsLengths(problem)) {
    const FusedAttention::Tensor lengths{DType::I32, {problem.key.sizes[0], 1, 1, 1}, {1, 1, 1, 1}};
    options.set_padding_mask(true)
        .set_seq_len_q(addInput(graph, kQueryLengths, lengths))
        .set_seq_len_kv(addInput(graph, kKeyLengths, lengths));
  }
  const auto results = graph.sdpa_backward(
      addInput(graph, kQuery, problem.query), addInput(graph, kKey, problem.key),
      addInput(graph, kValue, problem.value), addInput(graph, kOut, problem.out),
      addInput(graph, kOutGradient, gradients.out), addInput(graph, kStatistics, statistics),
      options);
  describe(results[0]->set_output(true), kQueryGradient, gradients.query);
  describe(results[1]->set_output(true), kKeyGradient, gradients.key);
  describe(results[2]->set_output(true), kValueGradient, gradients.value);
}

class FrontendAttention final : public CudnnAttention {
 public:
  FrontendAttention(Device& device, bool isDeterministic)
      : device_(device), isDeterministic_(isDeterministic), library_(makeCudnnHandle(device)) {}

  std::optional<std::string> queue(const FusedAttention& problem, const AttentionOperands& at,
                                   float* statistics) override {
    return execute(problem, {{kQuery, at.query},
                             {kKey, at.key},
                             {kValue, at.value},
                             {kBias, at.bias},
                             {kOut, at.out},
                             {kStatistics, statistics}});
  }

  std::optional<std::string> queueBackward(const FusedAttention& problem,
                                           const AttentionBackwardOperands& at,
                                           const float* statistics) override {
    // Earlier versions read the result's gradient with the result's strides.
    if (cudnnGetVersion() < 90501 && problem.gradients && problem.gradients->out != problem.out) {
      return "it needs cuDNN 9.5.1 or later";
    }
    return execute(problem, {{kQuery, at.query},
                             {kKey, at.key},
                             {kValue, at.value},
                             {kBias, at.bias},
                             {kOut, at.out},
                             {kStatistics, statistics},
                             {kOutGradient, at.outGradient},
                             {kQueryGradient, at.queryGradient},
                             {kKeyGradient, at.keyGradient},
                             {kValueGradient, at.valueGradient}});
  }

 private:
  struct Plan {
    std::shared_ptr<Graph> graph;  // Null if there is a refusal.
    std::byte* workspace = nullptr;
    Addresses lengths;
    std::string refusal;
  };

  // Null addresses are of tensors that the problem lacks.
  std::optional<std::string> execute(const FusedAttention& problem, Addresses addresses) {
    auto known = plans_.find(problem);
    if (known == plans_.end()) known = plans_.emplace(problem, makePlan(problem)).first;
    const Plan& plan = known->second;
    if (!plan.graph) return plan.refusal;

    addresses.insert(plan.lengths.begin(), plan.lengths.end());
    std::unordered_map<int64_t, void*> given;
    for (const auto& [id, address] : addresses) {
      if (address) given[id] = const_cast<void*>(address);
    }
    frontend::error_t status = plan.graph->execute(library_.get(), given, plan.workspace);
    if (status.is_bad()) fail("cuDNN's attention failed: ", status.get_message());
    return std::nullopt;
  }

  Plan makePlan(const FusedAttention& problem) {
    const auto graph = std::make_shared<Graph>();
    graph->set_io_data_type(cudnnTypeOf(problem.query.type))
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    if (!problem.gradients) {
      addForward(*graph, problem);
    } else if (problem.statistics) {
      addBackward(*graph, problem, *problem.gradients, *problem.statistics, isDeterministic_);
    } else {
      fail("attention's gradient was given no statistics");
    }
    int64_t workspaceBytes = 0;
    try {
      frontend::error_t status = graph->build(library_.get(), {frontend::HeurMode_t::A});
      if (status.is_good()) status = graph->get_workspace_size(workspaceBytes);
      if (status.is_bad()) return {.refusal = "cuDNN says: " + status.get_message()};
    } catch (const frontend::cudnnException& error) {
      return {.refusal = concat("cuDNN says: ", error.what())};
    }
    Plan plan{graph, workspaceOf(workspaceBytes)};
    if (needsLengths(problem)) {
      plan.lengths = {{kQueryLengths, lengthsOf(problem.query)},
                      {kKeyLengths, lengthsOf(problem.key)}};
    }
    return plan;
  }

  // Calls run one after another, so plans share a workspace where it is large enough.
  std::byte* workspaceOf(int64_t bytes) {
    if (!workspace_ || bytes > workspaceBytes_) {
      workspace_ = device_.allocate(bytes);
      workspaceBytes_ = bytes;
    }
    return workspace_;
  }

  // Every sequence has all of the tensor's positions.
  const void* lengthsOf(const FusedAttention::Tensor& tensor) {
    const std::vector<int32_t> lengths(tensor.sizes[0], static_cast<int32_t>(tensor.sizes[2]));
    const int64_t bytes = std::ssize(lengths) * byteWidth(DType::I32);
    std::byte* start = device_.allocate(bytes);
    device_.upload(start, lengths.data(), bytes);
    return start;
  }

  Device& device_;
  bool isDeterministic_;
  CudnnHandle library_;
  std::map<FusedAttention, Plan> plans_;
  std::byte* workspace_ = nullptr;
  int64_t workspaceBytes_ = 0;
};

}  // namespace

std::unique_ptr<CudnnAttention> makeCudnnAttention(Device& device, bool isDeterministic) {
  return std::make_unique<FrontendAttention>(device, isDeterministic);
}

}  // namespace partita::runtime
