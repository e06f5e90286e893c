#include "runtime/devices/cuda/cudnn_convolutions.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cuda/cudnn_handle.h"

namespace partita::runtime {
namespace {

using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;
using Gives = Convolution::Gives;
using Note = frontend::NumericalNote_t;

enum TensorId : int64_t { kFirst = 1, kSecond, kResult };

Tensor_attributes& describe(Tensor_attributes& tensor, TensorId id, const StridedArray& array) {
  return tensor.set_uid(id).set_dim(array.sizes).set_stride(array.strides);
}

template <class Attributes>
Attributes attributesOf(const Windows& windows) {
  const auto [strides, dilations, before, after] = slidingOf(windows);
  Attributes attributes;
  attributes.set_name("convolution");
  return attributes.set_pre_padding(before)
      .set_post_padding(after)
      .set_stride(strides)
      .set_dilation(dilations);
}

// cuDNN tells the groups from the weight's channels.
void addConvolution(Graph& graph, const Convolution& problem) {
  namespace ops = frontend::graph;
  const ConvolutionArrays all = arraysOf(problem, /*hasGroupDimension=*/false);
  const auto arrays = inOrderOfCall(problem.gives, all.input, all.weight, all.output);
  const auto operand = [&](TensorId id) {
    Tensor_attributes tensor;
    tensor.set_name(concat("operand", int64_t{id}));
    return graph.tensor(describe(tensor, id, arrays[id - kFirst]));
  };
  const auto a = operand(kFirst), b = operand(kSecond);
  const Windows& windows = problem.windows;
  const std::shared_ptr<Tensor_attributes> result =
      problem.gives == Gives::Output
          ? graph.conv_fprop(a, b, attributesOf<ops::Conv_fprop_attributes>(windows))
      : problem.gives == Gives::Input
          ? graph.conv_dgrad(a, b, attributesOf<ops::Conv_dgrad_attributes>(windows))
          : graph.conv_wgrad(/*loss=*/b, /*image=*/a,
                             attributesOf<ops::Conv_wgrad_attributes>(windows));
  describe(result->set_output(true), kResult, arrays.back())
      .set_data_type(cudnnTypeOf(problem.type));
}

class FrontendConvolutions final : public ConvolutionLibrary {
 public:
  FrontendConvolutions(Device& device, bool isDeterministic)
      : isDeterministic_(isDeterministic), library_(makeCudnnHandle(device)) {}

  std::variant<int64_t, std::string> plan(const Convolution& problem, int64_t room) override {
    const auto known = std::ranges::find(plans_, problem, &Plan::problem);
    if (known != plans_.end()) return known->answer;
    Plan& plan = plans_.emplace_back(Plan{problem, std::make_shared<Graph>(), {}});
    try {
      int64_t bytes = 0;
      frontend::error_t status = build(*plan.graph, problem, room);
      if (status.is_good()) status = plan.graph->get_workspace_size(bytes);
      plan.answer = bytes;
      if (status.is_bad()) plan.answer = "cuDNN says: " + status.get_message();
    } catch (const frontend::cudnnException& error) {
      plan.answer = concat("cuDNN says: ", error.what());
    }
    return plan.answer;
  }

  void queue(const Convolution& problem, const void* a, const void* b, void* out,
             std::byte* workspace) override {
    std::unordered_map<int64_t, void*> addresses{
        {kFirst, const_cast<void*>(a)}, {kSecond, const_cast<void*>(b)}, {kResult, out}};
    Graph& graph = *std::ranges::find(plans_, problem, &Plan::problem)->graph;
    frontend::error_t status = graph.execute(library_.get(), addresses, workspace);
    if (status.is_bad()) fail("cuDNN's convolution failed: ", status.get_message());
  }

 private:
  struct Plan {
    Convolution problem;
    std::shared_ptr<Graph> graph;
    std::variant<int64_t, std::string> answer;
  };

  frontend::error_t build(Graph& graph, const Convolution& problem, int64_t room) const {
    graph.set_io_data_type(cudnnTypeOf(problem.type))
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    addConvolution(graph, problem);
    frontend::error_t status = graph.validate();
    if (status.is_good()) status = graph.build_operation_graph(library_.get());
    if (status.is_good()) {
      status =
          graph.create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
    }
    if (status.is_bad()) return status;
    std::vector<Note> unwanted{Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION};
    // Tensor cores would compute f32 in TF32.
    if (problem.type == DType::F32) unwanted.push_back(Note::TENSOR_CORE);
    if (isDeterministic_) unwanted.push_back(Note::NONDETERMINISTIC);
    status = graph.deselect_numeric_notes(unwanted)
                 .deselect_workspace_greater_than(room)
                 .check_support();
    return status.is_good() ? graph.build_plans() : status;
  }

  bool isDeterministic_;
  CudnnHandle library_;
  std::deque<Plan> plans_;
};

}  // namespace

std::unique_ptr<ConvolutionLibrary> makeCudnnConvolutions(Device& device, bool isDeterministic) {
  return std::make_unique<FrontendConvolutions>(device, isDeterministic);
}

}  // namespace partita::runtime
