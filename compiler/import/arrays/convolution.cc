#include "compiler/import/arrays/convolution.h"

#include "compiler/import/arrays/channel_norms.h"
#include "compiler/import/arrays/padding.h"
#include "ir/dialect/types.h"
#include "ir/dialect/windows.h"

namespace partita::arrays {
namespace {

using ir::Factors;

// The size of a dimension, as `groups` equal parts in a dimension before it.
mlir::Value grouped(const Array& x, int64_t dim, int64_t groups) {
  if (groups == 1) return x.held();
  Shape shape = x.shape;
  shape[dim] /= groups;
  shape.insert(shape.begin() + dim, groups);
  return reshape(x, shape).held();
}

// The op's factors. `read` are the channels of the operand, and `made` those of the result.
struct Letters {
  explicit Letters(const Convolution& of) {
    const auto axes = of.axes();
    const int first = 4;
    if (of.groups > 1) groups = {1};
    source = ir::firstFactors(axes, first);
    taps = ir::firstFactors(axes, first + static_cast<int>(axes));
    target = ir::firstFactors(axes, first + 2 * static_cast<int>(axes));
    weight = ir::joined(groups, of.isTransposed ? Factors{read, made} : Factors{made, read});
    llvm::append_range(weight, taps);
  }

  Factors image(int channels, const Factors& space) const {
    return ir::joined(ir::joined(ir::joined({batch}, groups), {channels}), space);
  }
  // The libraries write the channels last, and the ops after them then keep that order.
  Factors channelsLast(const Factors& space) const {
    return ir::joined(ir::joined(ir::joined({batch}, space), groups), {made});
  }
  Factors withTaps(const Factors& space) const {
    Factors both;
    for (auto [window, tap] : llvm::zip(space, taps)) both.insert(both.end(), {window, tap});
    return both;
  }

  int batch = 0, read = 2, made = 3;
  Factors groups, source, taps, target, weight;
};

bool isPointwise(const Sliding& along) {
  return along.kernel == 1 && along.stride == 1 && along.before == 0 && along.size == along.count;
}

// The part of a transposed convolution's result that its windows reach, give or take a stride.
Sliding reachedPart(Sliding along) {
  along.size += std::min<int64_t>(along.before, 0);
  along.before = std::max<int64_t>(along.before, 0);
  if (const int64_t after = along.axis().padAfter(); after <= -along.stride) along.size += after;
  return along;
}

class ConvolutionBuilder {
 public:
  ConvolutionBuilder(const Convolution& of, const Slidings& slidings)
      : of_(of),
        slidings_(slidings),
        builder_(*of.x.builder),
        letters_(of),
        weight_{grouped(of.weight, 0, of.groups), letters_.weight} {}

  Outcome build() {
    if (of_.groups == 1 && llvm::all_of(slidings_, isPointwise)) {
      return finish(multiply(operand(of_.x, letters_.source), letters_.source), letters_.source);
    }
    return isFloat(of_.x.type) && of_.axes() <= kWindowAxes ? byLibrary() : byStoredWindows();
  }

 private:
  ir::Term operand(const Array& x, const Factors& space) const {
    return {grouped(x, 1, of_.groups), letters_.image(letters_.read, space)};
  }

  ir::Term multiply(const ir::Term& x, const Factors& space) {
    return builder_.create<ir::DotOp>(
        {x, weight_}, {.type = ir::dtypeOf(x.value), .result = letters_.channelsLast(space)});
  }

  Outcome finish(const ir::Term& product, const Factors& space) {
    const Array ordered =
        of_.x.with(builder_.arrange(product, letters_.image(letters_.made, space)).value);
    Shape shape = ordered.shape;
    if (of_.groups > 1) *shape.erase(shape.begin() + 1) *= of_.groups;
    return {of_.x.with(product.value), reshape(ordered, shape)};
  }

  Outcome byLibrary() {
    std::vector<WindowAxis> axes;
    ir::TermBuilder::OpSpec spec{.result = letters_.channelsLast(letters_.target)};
    for (auto [along, factor] : llvm::zip(slidings_, letters_.target)) {
      const WindowAxis& axis = axes.emplace_back(reachedPart(along).axis());
      spec.newSizes[factor] = of_.isTransposed ? axis.input : axis.output;
    }
    spec.attributes = ir::windowAttributes(builder_.context(), axes);
    const auto gives = of_.isTransposed ? ir::Convolved::Input : ir::Convolved::Output;
    spec.attributes.emplace_back("gives", ir::ConvolvedAttr::get(builder_.context(), gives));
    Outcome made =
        finish(builder_.create<ir::ConvolutionOp>({operand(of_.x, letters_.source), weight_}, spec),
               letters_.target);
    for (int64_t axis = 0; of_.isTransposed && axis < std::ssize(axes); ++axis) {
      const int64_t before = axes[axis].pad - slidings_[axis].before;
      const int64_t after = slidings_[axis].size - axes[axis].input - before;
      if (before + after == 0) continue;
      made.result = padded(made.result, axis + 2, before, after, made.result.scalar(0));
    }
    return made;
  }

  // No library takes integers, or more than three dimensions.
  Outcome byStoredWindows() {
    const Factors& space = letters_.source;
    if (!of_.isTransposed) {
      const Array windows = unfolded(of_.x, slidings_, of_.x.scalar(0));
      return finish(multiply(operand(windows, letters_.withTaps(space)), space), space);
    }
    const Factors both = letters_.withTaps(space);
    const Outcome windows = finish(multiply(operand(of_.x, space), both), both);
    return {windows.main, folded(windows.result, slidings_)};
  }

  const Convolution& of_;
  const Slidings& slidings_;
  ir::Builder& builder_;
  Letters letters_;
  ir::Term weight_;
};

}  // namespace

Convolution::Convolution(Array image, Array kernel, int64_t groupCount, bool transposes)
    : x(std::move(image)), weight(std::move(kernel)), groups(groupCount), isTransposed(transposes) {
  x.held();
  weight.held();
  if (x.rank() < 3 || weight.rank() != x.rank() || groups < 1 || weight.shape[0] % groups != 0 ||
      x.shape[1] != (isTransposed ? weight.shape[0] : weight.shape[1] * groups)) {
    refuse("the weight ", toString(weight.shape), " in ", groups, " groups does not fit ",
           toString(x.shape));
  }
}

Sliding Convolution::slidingAlong(size_t axis) const {
  Sliding along{.kernel = weight.shape[axis + 2]};
  (isTransposed ? along.count : along.size) = x.shape[axis + 2];
  return along;
}

Outcome Convolution::build(const Slidings& slidings, const std::optional<Array>& bias) const {
  Outcome made = ConvolutionBuilder(*this, slidings).build();
  if (bias) made.result = made.result + alongChannels(*bias, made.result);
  return made;
}

}  // namespace partita::arrays
