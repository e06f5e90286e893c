#include <algorithm>
#include <dnnl.hpp>

#include "base/support/error.h"
#include "runtime/core/convolution_sizes.h"
#include "runtime/devices/cpu/cpu_convolutions.h"

namespace partita::runtime {
namespace {

using dnnl::memory;
using Gives = Convolution::Gives;

memory::data_type typeOf(DType type) {
  return type == DType::F32    ? memory::data_type::f32
         : type == DType::BF16 ? memory::data_type::bf16
                               : memory::data_type::f16;
}

// One of the three arrays, as the step has it.
struct Strided {
  memory::desc as(DType type) const { return {sizes, typeOf(type), strides}; }
  memory::desc inAnyOrder() const {
    return {sizes, memory::data_type::f32, memory::format_tag::any};
  }

  memory::dims sizes, strides;
};

struct Shapes {
  explicit Shapes(const Convolution& problem) {
    const ConvolutionArrays arrays = arraysOf(problem, /*hasGroupDimension=*/problem.groups > 1);
    input = {arrays.input.sizes, arrays.input.strides};
    weight = {arrays.weight.sizes, arrays.weight.strides};
    output = {arrays.output.sizes, arrays.output.strides};
    for (const WindowAxis& axis : usedAxes(problem.windows)) {
      strides.push_back(axis.stride);
      gaps.push_back(axis.dilation - 1);
      before.push_back(axis.pad);
      after.push_back(evenPadAfter(axis));
    }
  }

  Strided input, weight, output;
  memory::dims strides, gaps, before, after;
};

// Version 3 took the descriptors of ops away.
template <class Primitive, class... Arguments, class... Hint>
auto describe(const dnnl::engine& engine, const std::tuple<Arguments...>& all,
              const Hint&... hint) {
  using Description = typename Primitive::primitive_desc;
  const auto make = [&](const auto&... arguments) {
#if DNNL_VERSION_MAJOR < 3
    return Description(typename Primitive::desc(arguments...), engine, hint...);
#else
    return Description(engine, arguments..., hint...);
#endif
  };
  return std::apply(make, all);
}

// What the library runs, with its operands and then its result as it wants them.
struct Kernel {
  dnnl::primitive primitive;
  std::array<int, 3> arguments;
  std::array<memory::desc, 3> wanted;
};

template <class Primitive>
Kernel kernelOf(const typename Primitive::primitive_desc& description,
                const std::array<int, 3>& arguments) {
  Kernel kernel{Primitive(description), arguments, {}};
  for (size_t at = 0; at < arguments.size(); ++at) {
    kernel.wanted[at] = description.query_md(dnnl::query::exec_arg_md, arguments[at]);
  }
  return kernel;
}

// The data stays as it lies. Copying it into blocks costs more than it saves.
Kernel kernelFor(const dnnl::engine& engine, Gives gives, const Shapes& of) {
  const std::tuple all(dnnl::algorithm::convolution_direct, of.input.as(DType::F32),
                       of.weight.inAnyOrder(), of.output.as(DType::F32), of.strides, of.gaps,
                       of.before, of.after);
  const auto forward = describe<dnnl::convolution_forward>(
      engine, std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), all));
  if (gives == Gives::Output) {
    return kernelOf<dnnl::convolution_forward>(forward,
                                               {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST});
  }
  if (gives == Gives::Input) {
    using Backward = dnnl::convolution_backward_data;
    return kernelOf<Backward>(describe<Backward>(engine, all, forward),
                              {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC});
  }
  using Backward = dnnl::convolution_backward_weights;
  return kernelOf<Backward>(describe<Backward>(engine, all, forward),
                            {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
}

}  // namespace

class CpuConvolutions::Library {
 public:
  void run(const Convolution& problem, const std::array<const void*, 3>& arrays) {
    const Plan& plan = planFor(problem);
    std::unordered_map<int, memory> arguments;
    std::array<memory, 3> given, staged;
    for (size_t at = 0; at < arrays.size(); ++at) {
      given[at] = memory(plan.given[at], engine_, const_cast<void*>(arrays[at]));
      staged[at] = plan.reorders[at] ? stagingFor(at, plan.kernel.wanted[at]) : given[at];
      if (at != kResult && plan.reorders[at])
        plan.reorders[at].execute(stream_, given[at], staged[at]);
      arguments[plan.kernel.arguments[at]] = staged[at];
    }
    plan.kernel.primitive.execute(stream_, arguments);
    if (plan.reorders[kResult]) {
      plan.reorders[kResult].execute(stream_, staged[kResult], given[kResult]);
    }
    stream_.wait();
  }

 private:
  static constexpr size_t kResult = 2;

  struct Plan {
    Convolution problem;
    Kernel kernel;
    std::array<memory::desc, 3> given;
    std::array<dnnl::reorder, 3> reorders;  // They also convert. Null where none is needed.
  };

  const Plan& planFor(const Convolution& problem) {
    const auto known = std::ranges::find(plans_, problem, &Plan::problem);
    if (known != plans_.end()) return *known;
    const Shapes of(problem);
    Plan plan{problem, kernelFor(engine_, problem.gives, of)};
    const auto [a, b, out] = inOrderOfCall(problem.gives, of.input, of.weight, of.output);
    plan.given = {a.as(problem.type), b.as(problem.type), out.as(problem.outType())};
    for (size_t at = 0; at < plan.given.size(); ++at) {
      const bool adds = at == kResult && problem.accumulates;
      memory::desc from = plan.given[at], to = plan.kernel.wanted[at];
      if (from == to && !adds) continue;
      if (at == kResult) std::swap(from, to);
      dnnl::post_ops after;
      if (adds) after.append_sum();
      dnnl::primitive_attr attributes;
      attributes.set_post_ops(after);
      plan.reorders[at] = dnnl::reorder({engine_, from, engine_, to, attributes});
    }
    return plans_.emplace_back(std::move(plan));
  }

  memory stagingFor(size_t argument, const memory::desc& wanted) {
    memory& room = staging_[argument];
    if (!room || room.get_desc().get_size() < wanted.get_size()) room = memory(wanted, engine_);
    return {wanted, engine_, room.get_data_handle()};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::vector<Plan> plans_;
  std::array<memory, 3> staging_;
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
  try {
    if (!library_) library_ = std::make_unique<Library>();
    library_->run(problem, {a, b, out});
  } catch (const dnnl::error& error) {
    fail("oneDNN refused a convolution: ", error.what());
  }
}

}  // namespace partita::runtime
