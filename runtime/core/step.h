#pragma once

// All that generated code sees of the runtime. It includes little, so that programs build quickly.

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "base/layout/dtype.h"
#include "base/layout/narrow.h"
#include "base/program/ragged.h"
#include "base/program/ring_hop.h"

namespace partita::runtime {

using AxisList = std::initializer_list<int>;
using StageList = std::initializer_list<int64_t>;

enum class Activation { None, Relu, GeluTanh };

// With these, a product's `type` is only that of its other arrays. Its a is not transposed and its
// b is, and n, k and the pitches are multiples of 16. Only a GPU is given such products.
struct Fp8Operands {
  bool exist = false;
  DType a = DType::F8E4M3, b = DType::F8E4M3;  // Not both E5M2.
  const float* scale = nullptr;  // On the device. If there is one, it multiplies each sum.
};

// Row-major: out[b,m,n] = activation(a[b,m,k] * b[b,k,n] + bias[n] + residual[b,m,n]), summed in
// f32. Pitches and strides count elements. Any size may be 0. The residual lies as `out` does.
// Bias and residual may be null. `out` overlaps no operand, but may be the residual.
struct Matmul {
  DType type = DType::F32;
  int64_t batch = 1, m = 1, n = 1, k = 1;
  bool transposeA = false;  // a is stored [k,m].
  bool transposeB = false;  // b is stored [n,k].
  int64_t pitchA = 0, pitchB = 0, pitchOut = 0;
  int64_t strideA = 0, strideB = 0, strideOut = 0;  // Between batch entries.
  Activation activation = Activation::None;
  bool isWide = false;  // Only a and b have `type`, and the other three are f32.
  // If so, b is such rows: n of them with transposeB, else k. Its pitch and stride count bytes, and
  // `a` is not transposed. Its values may be rounded to `type` or not.
  NarrowRows narrowB;
  // Only products read b, all as this matrix, and the step never writes it. So the device may
  // rearrange it.
  bool mayPackB = false;
  Fp8Operands fp8;

  DType outType() const { return isWide ? DType::F32 : type; }
  DType typeOfA() const { return fp8.exist ? fp8.a : type; }
  DType typeOfB() const { return fp8.exist ? fp8.b : type; }
};

// out[r, c] is the value at (picks[r], firstColumn + c), or 0 where the pick is -1. Without picks
// it is that of row r. Both arrays are dense. Any size may be 0.
struct Widening {
  NarrowRows narrow;
  DType type = DType::F32;  // Of `out`.
  int64_t rows = 1, columns = 1, firstColumn = 0;
};

// In elements; 0 along what a tensor lacks. The last dimension (the head's width, or the bias's
// keys) has stride 1. `position` is the query's for query, bias and out, else the key's.
struct AttentionStrides {
  int64_t batch = 0, head = 0, group = 0, position = 0;
};

// One number for each query, or for each key. Null if the problem has none.
template <class Integer>
struct AttentionIntegers {
  const Integer* values = nullptr;
  AttentionStrides strides;
};

// out = softmax(scale * query . key + bias) . value, where `groups` query heads share each of the
// `heads` key heads. A row with no visible key is 0. Any of the counts may be 0. The bias may be
// null.
struct Attention {
  DType type = DType::F32;
  DType biasType = DType::F32;  // `type` or F32.
  int64_t batch = 1, heads = 1, groups = 1, queries = 1, keys = 1, keyWidth = 1, valueWidth = 1;
  AttentionStrides query, key, value, bias, out;
  float scale = 1;
  float softCap = 0;  // Unless 0, a scaled product s becomes softCap * tanh(s / softCap).
  // With i = firstQuery + the query's index: causal keeps keys j <= i, and a window (not 0, and
  // only with causal) those with j > i - window.
  bool causal = false;
  int64_t window = 0;
  int64_t firstQuery = 0;
  // If set, dense [batch, heads, groups, queries]: the logarithm of each row's sum of exponentials,
  // or -infinity if it sees no key. The forward call writes it and the backward call reads it.
  float* statistics = nullptr;
  // Whether as many floats follow the statistics, with what each lost in rounding. The backward
  // call then takes the two for the truth, so its keys may be only some of those that a row saw.
  bool hasRemainders = false;
  // Both or neither. A query sees only the keys of its own document, and the numbers never fall
  // along the positions.
  AttentionIntegers<int32_t> queryDocuments, keyDocuments;
  // With seeds, weights are dropped as base/program/dropout.h says, after the statistics are taken.
  // A key's position is firstKey + its index.
  AttentionIntegers<int64_t> seeds;
  uint32_t dropBelow = 0;
  float keptGain = 1;
  int64_t firstKey = 0;
};

// Of the result's gradient, and of the three that come from it. Those have every dimension of the
// problem that is theirs, even where the operand itself has a stride of 0.
struct AttentionGradientStrides {
  AttentionStrides out, query, key, value;
};

// The floats of scratch that attendBackward takes for each of the statistics.
constexpr int64_t kAttentionScratchPerRow = 3;

// out[b, rows[b, i], :] += updates[b, i, :], from zeros. All three are dense, and `out` is f32. A
// row of -1 is skipped. Any size may be 0.
struct ScatterAdd {
  DType type = DType::F32;  // Of the updates.
  int64_t batch = 1, lookups = 1, rows = 1, width = 1;
  bool accumulates = false;  // It starts from what `out` holds, not from zeros.
};

// A dense [outer, rows, inner] array whose rows are cut among a group. The rows are those that this
// rank holds of a dimension of `size`, split along `kept`; member i of the group has those of the
// split along `kept` and then the group's axes.
struct Cut {
  int64_t outer = 1;
  int64_t size = 1;
  int64_t inner = 1;
  AxisList kept;
};

// Of each member's piece of a cut whose `outer` is 1: what it has of `count` items from `first` on.
// The cut's `inner` counts the same items. Where a part lies packed, member i's begins at
// i * count.
struct Part {
  AxisList group;
  Cut cut;
  int64_t first = 0, count = 1;
};

// Buckets in one lane run one after another, and beside those in the others.
enum class Lane { Side, Urgent, Messages };

class ConvolutionCalls;
class ExpertCalls;
class Step;
struct QueuedTask;

// Queues one chunk's work on one microbatch.
using TaskFunction = void (*)(Step& step, const QueuedTask& task);

// One rank's view of a step. Calls only queue work, in order, and throw partita::Error on failure.
// A group is the ranks that differ only along its axes, numbered in the order of those axes.
class Step {
 public:
  virtual ~Step() = default;

  // Both are aligned to 256 bytes and start zeroed.
  virtual std::byte* weights() = 0;
  virtual std::byte* activations() = 0;
  virtual void* stream() = 0;  // The cudaStream_t that kernels are launched on.
  // False while a training step only evaluates.
  virtual bool isTraining() const = 0;
  // See ProgramInput::neutral.
  virtual bool masksNothing() const = 0;
  // Of a generation step.
  virtual BatchExtents extents() const = 0;

  // Comes before each statement, with its place in the stage's list in launches.json.
  virtual void announce(int64_t statement) = 0;

  // This rank's slice of a dimension of `size` that is split along `axes`.
  virtual int64_t sliceBegin(int64_t size, AxisList axes) const = 0;
  virtual int64_t sliceSize(int64_t size, AxisList axes) const = 0;

  // `bytes` may be 0.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void matmul(const Matmul& problem, const void* a, const void* b, const void* bias,
                      const void* residual, void* out) = 0;
  virtual void widen(const Widening& problem, const void* in, const int64_t* picks, void* out) = 0;
  // False, with nothing queued, if the library cannot do it. On the CPU it always can.
  [[nodiscard]] virtual bool attention(const Attention& problem, const void* query, const void* key,
                                       const void* value, const void* bias, void* out) = 0;
  // Likewise. It writes all of the three gradients, with zeros if this rank has no queries.
  [[nodiscard]] virtual bool attentionBackward(const Attention& problem, const void* query,
                                               const void* key, const void* value, const void* bias,
                                               const void* out, const void* outGradient,
                                               const AttentionGradientStrides& strides,
                                               void* queryGradient, void* keyGradient,
                                               void* valueGradient) = 0;
  virtual void scatterAdd(const ScatterAdd& problem, const void* updates, const int64_t* rows,
                          float* out) = 0;
  virtual ExpertCalls& experts() = 0;
  virtual ConvolutionCalls& convolutions() = 0;

  // `in` and `out` never overlap, and `in` is left as it was. `staging` is null if the pieces are
  // equal and contiguous (the cut is even, and outer is 1 on every rank). Otherwise it holds the
  // group's size times the largest piece; the result may be up to that piece's size too.
  virtual void allReduce(AxisList group, DType type, Reduction reduction, int64_t count,
                         const void* in, void* out) = 0;
  // `cut` describes out.
  virtual void allGather(AxisList group, DType type, const Cut& cut, const void* in, void* out,
                         void* staging) = 0;
  // `cut` describes in.
  virtual void reduceScatter(AxisList group, DType type, Reduction reduction, const Cut& cut,
                             const void* in, void* out, void* staging) = 0;
  // Member i gets piece i of every member's `in`, as piece "sender" of its `out`. Each staging
  // buffer is as large as its side's array, or null if that side's outer is 1 on every rank.
  virtual void allToAll(AxisList group, DType type, const Cut& inCut, const Cut& outCut,
                        const void* in, void* out, void* inStaging, void* outStaging) = 0;
  // Every member sends `count` elements, and receives as many.
  virtual void pass(AxisList group, RingHop hop, DType type, int64_t count, const void* in,
                    void* out) = 0;
  // See permuteSource in base/layout/layout.h.
  virtual void permute(AxisList from, AxisList to, DType type, int64_t inCount, int64_t outCount,
                       const void* in, void* out) = 0;

  // A product of the part's rows; the problem's batch and m are its members and its count. With
  // `packsOut`, `a` is the whole array and the result is packed. Otherwise it is the other way.
  virtual void matmulPart(const Part& part, bool packsOut, const Matmul& problem, const void* a,
                          const void* b, const void* bias, const void* residual, void* out) = 0;
  // Copies a part's elements to their places. In a bucket, it follows the transfers.
  virtual void unpackPart(const Part& part, DType type, const void* packed, void* whole) = 0;

  // The transfers that are called between the first two form a bucket, which runs beside later
  // work. Its buffers are in use until the third is called, which waits for its lane's oldest.
  virtual void openBucket() = 0;
  virtual void sendBucket(Lane lane) = 0;
  virtual void awaitBucket(Lane lane) = 0;

  virtual int64_t stage() const = 0;
  // Runs this stage's tasks, and trades their messages with the other stages. A step that does not
  // train has only forward tasks. No bucket is in flight between tasks.
  virtual void runSchedule(TaskFunction runTask) = 0;
  // Among the ranks that have this one's place in `stages`, which are ascending.
  virtual void allReduceStages(StageList stages, DType type, Reduction reduction, int64_t count,
                               const void* in, void* out) = 0;
};

// Both are defined by the generated source.
void runStep(Step& step);
extern const uint32_t kManifestChecksum;

}  // namespace partita::runtime
