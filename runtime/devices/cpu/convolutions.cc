#include <algorithm>
#include <dnnl.hpp>
#include <optional>

#include "base/support/error.h"
#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cpu/cpu_convolutions.h"
#include "runtime/devices/cpu/weight_gradient.h"

namespace partita::runtime {
namespace {

using dnnl::memory;
using Gives = Convolution::Gives;

memory::desc descriptionOf(const StridedArray& array, DType type) {
  using enum memory::data_type;
  return {array.sizes, type == DType::F32 ? f32 : type == DType::BF16 ? bf16 : f16, array.strides};
}

// The library's own scratch belongs to the thread that made a primitive, and a step may run on any.
dnnl::primitive_attr withOurScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// In version 2.6, a strided 1 x 1 kernel writes past its scratch if a vector of channels is
// partial.
bool isSafe(std::string_view kernel, const Convolution& problem) {
  constexpr int64_t kWidestVector = 16;
  const auto isStrided = [](const WindowAxis& axis) { return axis.stride > 1; };
  return kernel.find("1x1") == std::string_view::npos || problem.channels % kWidestVector == 0 ||
         std::ranges::none_of(problem.windows.axes, isStrided);
}

template <class Primitive, class Arguments, class... Hint>
auto describe(const dnnl::engine& engine, const Convolution& problem, const Arguments& all,
              const Hint&... hint) {
  const auto make = [&](const auto&... arguments) {
    const dnnl::primitive_attr attributes = withOurScratch();
#if DNNL_VERSION_MAJOR < 3
    const typename Primitive::desc op(arguments...);
    typename Primitive::primitive_desc description(op, attributes, engine, hint...);
#else
    typename Primitive::primitive_desc description(engine, arguments..., hint..., attributes);
#endif
    while (!isSafe(description.impl_info_str(), problem)) {
      if (!description.next_impl()) fail("oneDNN has no general kernel for a convolution");
    }
    return description;
  };
  return std::apply(make, all);
}

// It computes in f32. The data stays as it lies: copying it into blocks costs more than it saves.
dnnl::primitive_desc describe(const dnnl::engine& engine, const Convolution& problem,
                              const ConvolutionArrays& arrays) {
  const memory::desc anyWeight(arrays.weight.sizes, memory::data_type::f32,
                               memory::format_tag::any);
  const ConvolutionSliding sliding = slidingOf(problem.windows);
  memory::dims gaps = sliding.dilations;
  for (memory::dim& gap : gaps) --gap;
  const std::tuple all(dnnl::algorithm::convolution_direct, descriptionOf(arrays.input, DType::F32),
                       anyWeight, descriptionOf(arrays.output, DType::F32), sliding.strides, gaps,
                       sliding.before, sliding.after);
  auto forward = describe<dnnl::convolution_forward>(
      engine, problem, std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), all));
  if (problem.gives == Gives::Output) return std::move(forward);
  if (problem.gives == Gives::Input) {
    return describe<dnnl::convolution_backward_data>(engine, problem, all, forward);
  }
  return describe<dnnl::convolution_backward_weights>(engine, problem, all, forward);
}

std::array<int, 3> argumentsOf(Gives gives) {
  if (gives == Gives::Output) return {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (gives == Gives::Input) return {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
  return {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
}

}  // namespace

class CpuConvolutions::Library {
 public:
  // The operands, and then the result.
  void run(const Convolution& problem, const std::array<const void*, 3>& arrays) {
    const Plan& plan = planFor(problem);
    const std::array names = argumentsOf(problem.gives);
    std::unordered_map<int, memory> arguments;
    std::array<memory, 3> given;
    for (size_t at = 0; at < arrays.size(); ++at) {
      const std::optional<Kernel>& reorder = plan.reorders[at];
      given[at] = memory(plan.given[at], engine_, const_cast<void*>(arrays[at]));
      const memory& staged = arguments[names[at]] = reorder ? room(at, plan.wanted[at]) : given[at];
      if (reorder && at != kResult)
        execute(*reorder, {{DNNL_ARG_FROM, given[at]}, {DNNL_ARG_TO, staged}});
    }
    execute(plan.convolution, arguments);
    if (const std::optional<Kernel>& reorder = plan.reorders[kResult]) {
      execute(*reorder,
              {{DNNL_ARG_FROM, arguments[names[kResult]]}, {DNNL_ARG_TO, given[kResult]}});
    }
  }

 private:
  static constexpr size_t kResult = 2, kScratch = 3;

  struct Kernel {
    explicit Kernel(const dnnl::primitive_desc_base& description)
        : primitive(description.get()), scratch(description.scratchpad_desc()) {}

    dnnl::primitive primitive;
    memory::desc scratch;
  };

  struct Plan {
    Convolution problem;
    Kernel convolution;
    std::array<memory::desc, 3> given, wanted;
    std::array<std::optional<Kernel>, 3> reorders;  // They also convert.
  };

  const Plan& planFor(const Convolution& problem) {
    const auto known = std::ranges::find(plans_, problem, &Plan::problem);
    if (known != plans_.end()) return *known;
    const ConvolutionArrays all = arraysOf(problem, /*hasGroupDimension=*/problem.groups > 1);
    const std::array arrays = inOrderOfCall(problem.gives, all.input, all.weight, all.output);
    const dnnl::primitive_desc description = describe(engine_, problem, all);
    Plan plan{problem, Kernel(description)};
    for (size_t at = 0; at < arrays.size(); ++at) {
      memory::desc from = plan.given[at] =
          descriptionOf(arrays[at], at == kResult ? problem.outType() : problem.type);
      memory::desc to = plan.wanted[at] =
          description.query_md(dnnl::query::exec_arg_md, argumentsOf(problem.gives)[at]);
      const bool adds = at == kResult && problem.accumulates;
      if (from == to && !adds) continue;
      if (at == kResult) std::swap(from, to);
      dnnl::post_ops after;
      if (adds) after.append_sum();
      dnnl::primitive_attr attributes = withOurScratch();
      attributes.set_post_ops(after);
      plan.reorders[at].emplace(
          dnnl::reorder::primitive_desc(engine_, from, engine_, to, attributes));
    }
    return plans_.emplace_back(std::move(plan));
  }

  void execute(const Kernel& kernel, std::unordered_map<int, memory> arguments) {
    if (kernel.scratch.get_size() > 0)
      arguments[DNNL_ARG_SCRATCHPAD] = room(kScratch, kernel.scratch);
    kernel.primitive.execute(stream_, arguments);
    stream_.wait();
  }

  memory room(size_t use, const memory::desc& wanted) {
    memory& held = rooms_[use];
    if (!held || held.get_desc().get_size() < wanted.get_size()) held = memory(wanted, engine_);
    return {wanted, engine_, held.get_data_handle()};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Plan> plans_;
  std::array<memory, kScratch + 1> rooms_;
};

CpuConvolutions::CpuConvolutions() = default;
CpuConvolutions::~CpuConvolutions() = default;

void CpuConvolutions::convolve(const Convolution& problem, const void* a, const void* b,
                               void* out) {
  if (isEmpty(problem)) {
    const int64_t bytes = resultCountOf(problem) * byteWidth(problem.outType());
    if (!problem.accumulates) std::fill_n(static_cast<std::byte*>(out), bytes, std::byte{0});
    return;
  }
  if (suitsWeightProducts(problem)) {
    return multiplyForWeight(problem, static_cast<const float*>(a), static_cast<const float*>(b),
                             static_cast<float*>(out));
  }
  try {
    if (!library_) library_ = std::make_unique<Library>();
    library_->run(problem, {a, b, out});
  } catch (const dnnl::error& error) {
    fail("oneDNN refused a convolution: ", error.what());
  }
}

}  // namespace partita::runtime
