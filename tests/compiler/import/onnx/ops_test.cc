// The expected values follow from ONNX's definitions of the ops.

#include <cmath>

#include "base/support/error.h"
#include "compiler/import/onnx/supported_ops.h"
#include "tests/compiler/import/onnx/models.h"

namespace partita::testing {
namespace {

struct Example {
  const char* name;
  const char* nodes;  // They make `y`.
  Shape shape;
  std::vector<double> values;
  int opset = 18;
};

// What every example may read. The float tensors are parameters, so ops on them are not folded.
constexpr const char* kOperands = R"(
  float[2,3] m = {1, 2, 3, 4, 5, 6}, float[2,2] s = {1, 2, 3, 4}, float[3] v = {-2, 0, 3},
  float[2] pair = {10, 20}, float half = {0.5}, float two = {2}, int64[2] sevens = {-7, 7},
  int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2}, int64 i3 = {3}, bool yes = {1},
  int64[1] l0 = {0}, int64[1] l1 = {1}, int64[1] l2 = {2}, int64[1] back = {-1},
  int64[1] lowest = {-9223372036854775807}, int64[1] highest = {9223372036854775807},
  int64[2,2] cells = {1, -1, 0, 1}, float[2,2] floatCells = {1, -1, 0, 1},
  int64[3,1] repeats = {2, 0, 2}, float[3,1] floatRepeats = {2, 0, 2},
  float[1,2,2,1] zeros = {0, 0, 0, 0}, float[1,1,2,1] keys = {1, 2}, float[1,1,2,1] vals = {2, 4},
  float[1,1,4] row = {1, 2, 3, 4}, float[2,2] cosines = {1, 1, 0, 1}, float[2,2] sines = {0, 0, 1, 0},
  float[1,1,2,3] image = {1, 5, 3, 4, 2, 6}, float[1,1,2] taps = {1, 10},
  float[2,2,1] steps = {1, -1, 0.5, 2},
  int64[1,1] second = {1}, bool[2,2] lowerOff = {1, 0, 0, 0})";

constexpr double kInf = HUGE_VAL;
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// clang-format off
std::vector<Example> elementwiseExamples() {
  return {
    {"IntegerDivisionTruncates", "y = Div(sevens, i2)", {2}, {-3, 3}},
    {"ModFollowsTheDivisor", "y = Mod(sevens, i3)", {2}, {2, 1}},
    {"FmodFollowsTheDividend", "y = Mod<fmod = 1>(sevens, i3)", {2}, {-1, 1}},
    {"FloatToAnIntegerPower", "y = Pow(v, i3)", {3}, {-8, 0, 27}},
    {"IntegerToAFloatPower", "y = Pow(sevens, two)", {2}, {49, 49}},
    {"Reciprocal", "y = Reciprocal(pair)", {2}, {0.1, 0.05}},
    {"MeanOfThreeBroadcasts", "y = Mean(v, two, v)", {3}, {-2.0 / 3, 2.0 / 3, 8.0 / 3}},
    {"Greater", "y = Greater(v, half)", {3}, {0, 0, 1}},
    {"GreaterOrEqual", "y = GreaterOrEqual(m, two)", {2, 3}, {0, 1, 1, 1, 1, 1}},
    {"IsInfOfOneSign", "n = Neg(v) a = Sub(v, v) i = Div(n, a) y = IsInf<detect_negative = 0>(i)", {3}, {1, 0, 0}},
    {"ClipWithOnlyAMaximum", "y = Clip(v, , half)", {3}, {-2, 0, 0.5}},
    {"ClipWithCrossedLimits", "y = Clip(v, two, half)", {3}, {0.5, 0.5, 0.5}},
    {"LeakyRelu", "y = LeakyRelu(v)", {3}, {-0.02, 0, 3}},
    {"PRelu", "y = PRelu(v, half)", {3}, {-1, 0, 3}},
    {"Elu", "y = Elu<alpha = 2.0>(v)", {3}, {2 * std::expm1(-2), 0, 3}},
    {"Selu", "y = Selu(v)", {3}, {1.050701 * 1.673263 * std::expm1(-2), 0, 3 * 1.050701}},
    {"Celu", "y = Celu<alpha = 2.0>(v)", {3}, {2 * std::expm1(-1), 0, 3}},
    {"HardSigmoid", "y = HardSigmoid(v)", {3}, {0.1, 0.5, 1}},
    {"HardSwish", "y = HardSwish(v)", {3}, {-1.0 / 3, 0, 3}},
    {"Swish", "y = Swish<alpha = 2.0>(v)", {3}, {-2 * sigmoid(-4), 0, 3 * sigmoid(6)}, 24},
    {"Mish", "y = Mish(v)", {3}, {-0.2525015, 0, 2.986535}},
    {"SwiGLU", "y = SwiGLU(v, v)", {3}, {4 * sigmoid(-2), 0, 9 * sigmoid(3)}, 28},
    {"GeGLU", "y = GeGLU(v, v)", {3}, {4 * 0.0227501, 0, 9 * 0.9986501}, 29},
    {"Log1pUndoesExpm1", "e = Expm1(v) y = Log1p(e)", {3}, {-2, 0, 3}, 29},
    {"Softsign", "y = Softsign(v)", {3}, {-2.0 / 3, 0, 0.75}},
    {"Shrink", "y = Shrink<bias = 1.5, lambd = 2.5>(v)", {3}, {0, 0, 1.5}},
    {"ThresholdedRelu", "y = ThresholdedRelu<alpha = 2.0>(s)", {2, 2}, {0, 0, 3, 4}},
    {"Gelu", "y = Gelu(v)", {3}, {-0.04550026, 0, 2.9959503}, 20},
    {"GeluByTanh", "y = Gelu<approximate = \"tanh\">(v)", {3}, {-0.04540231, 0, 2.9963627}, 20},
    {"CastToIntegerTruncates", "a = Div(v, two) y = CastLike(a, i0)", {3}, {-1, 0, 1}},
    {"CastToHalfRounds", "a = Constant<value_floats = [2049.0, 100000.0]>() y = Cast<to = 10>(a)", {2}, {2048, kInf}},
    {"CastToBytesWraps", "y = Cast<to = 2>(sevens)", {2}, {249, 7}},
    {"SignedBytesWrap", "a = Cast<to = 3>(sevens) b = Mul(a, a) y = Mul(b, a)", {2}, {-87, 87}},
    {"BitShiftDropsHighBits", "a = Cast<to = 2>(sevens) n = Cast<to = 2>(i2) y = BitShift<direction = \"LEFT\">(a, n)", {2}, {228, 28}},
    {"DropoutKeepsAll", "a, k = Dropout(v, half) y = Where(k, a, two)", {3}, {-2, 0, 3}},
  };
}

std::vector<Example> reducingExamples() {
  const double e = std::exp(1);
  const double all = 1 + e + e * e + e * e * e;
  return {
    {"AxesAsAnAttribute", "y = ReduceSum<axes = [-1]>(m)", {2, 1}, {6, 15}, 11},
    {"AxesAsAnOperand", "y = ReduceProd<keepdims = 0>(m, l0)", {3}, {4, 10, 18}},
    {"NoAxesMeansAll", "y = ReduceMean(m)", {1, 1}, {3.5}},
    {"NoAxesMayMeanNone", "y = ReduceSumSquare<noop_with_empty_axes = 1>(v)", {3}, {4, 0, 9}},
    {"L1", "y = ReduceL1(v)", {1}, {5}},
    {"L2", "y = ReduceL2(v)", {1}, {std::sqrt(13)}},
    {"LogSum", "y = ReduceLogSum(m)", {1, 1}, {std::log(21)}},
    {"LogSumExpOfLargeValues", "a = Mul(pair, pair) y = ReduceLogSumExp(a)", {1}, {400}},
    {"MaxOfNothing", "a = Slice(m, l0, l0) y = ReduceMax(a, l0)", {1, 3}, {-kInf, -kInf, -kInf}},
    {"ArgMaxTakesTheFirstTie", "y = ArgMax(floatRepeats)", {1, 1}, {0}},
    {"ArgMaxTakesTheLastTie", "y = ArgMax<select_last_index = 1, keepdims = 0>(floatRepeats)", {1}, {2}},
    {"ArgMin", "y = ArgMin<axis = -1>(floatCells)", {2, 1}, {1, 0}},
    {"CumSumExclusive", "y = CumSum<exclusive = 1>(m, i1)", {2, 3}, {0, 1, 3, 0, 4, 9}},
    {"CumSumExclusiveReversed", "y = CumSum<exclusive = 1, reverse = 1>(m, i1)", {2, 3}, {5, 3, 0, 11, 6, 0}},
    {"CumProdExclusiveReversed", "y = CumProd<exclusive = 1, reverse = 1>(m, i1)", {2, 3}, {6, 3, 1, 30, 6, 1}, 26},
    {"LogCumSumExp", "l = Log(m) y = LogCumSumExp<axis = 1>(l)", {2, 3}, {0, std::log(3), std::log(6), std::log(4), std::log(9), std::log(15)}, 29},
    {"MeanVarianceNormalization", "y = MeanVarianceNormalization<axes = [0]>(s)", {2, 2}, {-1, -1, 1, 1}},
    {"LikelihoodLossIsAWeightedMean", "t = Constant<value_ints = [1, 0]>() y = NegativeLogLikelihoodLoss(s, t, pair)", {}, {-70.0 / 30}},
    {"CrossEntropyIgnoresALabel", "t = Constant<value_ints = [-1, 0]>() y = SoftmaxCrossEntropyLoss<ignore_index = -1>(s, t)", {}, {std::log(1 + e)}},
    {"HannWindow", "y = HannWindow(i3)", {3}, {0, 0.75, 0.75}},
    {"HammingWindow", "y = HammingWindow<periodic = 0>(i3)", {3}, {4.0 / 46, 1, 4.0 / 46}},
    {"BlackmanWindow", "y = BlackmanWindow(i3)", {3}, {0, 0.63, 0.63}},
    {"SoftmaxOverOneAxis", "y = Softmax<axis = 0>(s)", {2, 2}, {sigmoid(-2), sigmoid(-2), sigmoid(2), sigmoid(2)}, 13},
    {"OldSoftmaxOverTheRest", "y = Softmax<axis = 0>(s)", {2, 2}, {1 / all, e / all, e * e / all, e * e * e / all}, 12},
    {"LogSoftmax", "y = LogSoftmax(pair)", {2}, {std::log(sigmoid(-10)), std::log(sigmoid(10))}},
    {"Hardmax", "y = Hardmax<axis = 0>(floatCells)", {2, 2}, {1, 0, 0, 1}},
    {"OldHardmax", "y = Hardmax<axis = 0>(floatCells)", {2, 2}, {1, 0, 0, 0}, 11},
    {"LpNormalization", "y = LpNormalization<p = 1>(v)", {3}, {-0.4, 0, 0.6}},
    {"LayerNorm", "y = LayerNormalization<epsilon = 0.75>(s, pair, pair)", {2, 2}, {5, 30, 5, 30}},
    {"LayerNormStatistics", "a, b, c = LayerNormalization<epsilon = 3.75>(s, pair) y = Add(b, c)", {2, 1}, {2, 4}},
    {"RmsNormOverTwoAxes", "y = RMSNormalization<axis = 0, epsilon = 17.5>(s, pair)", {2, 2}, {2, 8, 6, 16}, 23},
  };
}

std::vector<Example> productExamples() {
  return {
    {"MatrixTimesVector", "y = MatMul(m, v)", {2}, {7, 10}},
    {"GemmScalesAndTransposes", "y = Gemm<transA = 1, alpha = 2.0, beta = 0.5>(m, s, pair)", {3, 2}, {31, 46, 39, 58, 47, 70}},
    {"GemmWithStoredRows", "y = Gemm<transB = 1>(m, m)", {2, 2}, {14, 32, 32, 77}},
    {"GemmOfAVector", "y = Gemm<transA = 1>(pair, m)", {3}, {90, 120, 150}, 29},
    {"ZeroPointsOfRows", "a = Cast<to = 3>(s) z = Cast<to = 3>(pair) y = MatMulInteger(a, a, z)", {2, 2}, {-33, -50, -65, -98}},
    {"GroupedMatMulRepeatsAGroup", "w = Unsqueeze(m, l2) g = Abs(cells) y = GroupedMatMul(m, w, g)", {2, 2, 1}, {32, 32, 32, 77}, 29},
    {"EinsumSortsAnImplicitResult", "y = Einsum<equation = \"ba\">(m)", {3, 2}, {1, 4, 2, 5, 3, 6}},
    {"EinsumTrace", "y = Einsum<equation = \"ii\">(s)", {}, {5}},
    {"EinsumEllipsis", "y = Einsum<equation = \"...j, ...j -> ...\">(m, v)", {2}, {7, 10}},
    {"EinsumSumsALoneLetter", "y = Einsum<equation = \"ij,k->k\">(m, pair)", {2}, {210, 420}},
    {"EinsumBroadcastsASummedLetter", "y = Einsum<equation = \"ij,j->i\">(floatRepeats, pair)", {3}, {60, 0, 60}},
    {"EinsumOfThree", "y = Einsum<equation = \"i,ij,jk->k\">(pair, s, m)", {3}, {470, 640, 810}},
    {"GroupedCausalAttention", "y = Attention<is_causal = 1>(zeros, keys, vals)", {1, 2, 2, 1}, {2, 3, 2, 3}, 23},
    {"AttentionScales", "y = Attention<scale = 2.0>(keys, keys, vals)", {1, 1, 2, 1}, {2 + 2 * sigmoid(2), 2 + 2 * sigmoid(4)}, 23},
    {"FullyMaskedRowIsZero", "y = Attention(keys, keys, vals, lowerOff)", {1, 1, 2, 1}, {2, 0}, 23},
    {"CappedScores", "y = Attention<softcap = 1.0>(keys, keys, vals, lowerOff)", {1, 1, 2, 1}, {2, 0}, 23},
    {"ScoresAsAResult", "a, b, c, y = Attention<softcap = 2.0, qk_matmul_output_mode = 1>(keys, keys, vals)", {1, 1, 2, 2},
     {2 * std::tanh(0.5), 2 * std::tanh(1), 2 * std::tanh(1), 2 * std::tanh(2)}, 23},
    {"CausalityCountsPastKeys", "y = Attention<is_causal = 1>(zeros, keys, vals, , keys, keys)", {1, 2, 2, 1}, {5.0 / 3, 2.25, 5.0 / 3, 2.25}, 23},
    {"AttentionSkipsPaddedKeys", "y = Attention(zeros, keys, vals, , , , l1)", {1, 2, 2, 1}, {2, 2, 2, 2}, 24},
    {"AttentionWindow", "y = Attention<left_window_size = 0>(zeros, keys, vals)", {1, 2, 2, 1}, {3, 4, 3, 4}, 25},
    {"AttentionWithJoinedHeads", "a = Squeeze(keys, l0) q = Concat<axis = 2>(a, a) y = Attention<q_num_heads = 2, kv_num_heads = 1, is_causal = 1>(q, a, a)",
     {1, 2, 2}, {1, 1, 1 + sigmoid(2), 1 + sigmoid(2)}, 23},
    {"RotaryHalves", "y = RotaryEmbedding<num_heads = 1>(row, cosines, sines, second)", {1, 1, 4}, {-3, 2, 1, 4}, 23},
    {"RotaryInterleaved", "y = RotaryEmbedding<num_heads = 1, interleaved = 1>(row, cosines, sines, second)", {1, 1, 4}, {-2, 1, 3, 4}, 23},
  };
}

std::vector<Example> movingExamples() {
  return {
    {"ReshapeCopiesAndInfers", "t = Constant<value_ints = [0, 1, -1]>() y = Reshape(m, t)", {2, 1, 3}, {1, 2, 3, 4, 5, 6}},
    {"FlattenAtTheEnd", "y = Flatten<axis = 2>(s)", {4, 1}, {1, 2, 3, 4}},
    {"SqueezeAll", "y = Squeeze(keys)", {2}, {1, 2}},
    {"UnsqueezeUnsorted", "y = Unsqueeze<axes = [-1, 0]>(pair)", {1, 2, 1}, {10, 20}, 11},
    {"TransposeReverses", "y = Transpose(m)", {3, 2}, {1, 4, 2, 5, 3, 6}},
    {"ExpandGoesBothWays", "y = Expand(floatRepeats, l2)", {3, 2}, {2, 2, 0, 0, 2, 2}},
    {"Tile", "t = Constant<value_ints = [1, 2]>() y = Tile(s, t)", {2, 4}, {1, 2, 1, 2, 3, 4, 3, 4}},
    {"SlicePastTheEnd", "y = Slice(m, lowest, highest, back, l2)", {2, 2}, {1, 3, 4, 6}},
    {"SliceBackwards", "y = Slice(v, highest, lowest, l0, back)", {3}, {3, 0, -2}},
    {"SliceWithAHugeStep", "y = Slice(v, back, lowest, l0, lowest)", {1}, {3}},
    {"ConcatSkipsEmptyParts", "a = Slice(s, l1, l1) y = Concat<axis = 0>(a, s, a)", {2, 2}, {1, 2, 3, 4}},
    {"SplitLeavesTheRestLast", "a, y = Split<axis = 1, num_outputs = 2>(m)", {2, 1}, {3, 6}},
    {"SplitByAttribute", "a, y = Split<split = [1, 2]>(v)", {2}, {0, 3}, 11},
    {"Unbind", "q = SplitToSequence<axis = 1, keepdims = 0>(m) n = SequenceLength(q) k = Sub(n, i1) y = SequenceAt(q, k)", {2}, {3, 6}},
    {"Stack", "q = SequenceConstruct(pair, pair) y = ConcatFromSequence<axis = -1, new_axis = 1>(q)", {2, 2}, {10, 10, 20, 20}},
    {"PadAndCrop", "p = Constant<value_ints = [1, -2]>() y = Pad(m, p, half, back)", {2, 2}, {0.5, 1, 0.5, 4}},
    {"PadReflect", "p = Constant<value_ints = [2, 1]>() y = Pad<mode = \"reflect\">(v, p)", {6}, {3, 0, -2, 0, 3, 0}},
    {"PadEdge", "p = Constant<value_ints = [2, 1]>() y = Pad<mode = \"edge\">(v, p)", {6}, {-2, -2, -2, 0, 3, 3}},
    {"PadWrap", "p = Constant<value_ints = [2, 1]>() y = Pad<mode = \"wrap\">(v, p)", {6}, {0, 3, -2, 0, 3, -2}, 19},
    {"PadOfOpset2", "y = Pad<pads = [1, 0], value = 9.0>(v)", {4}, {9, -2, 0, 3}, 2},
    {"SliceOfOpset9", "y = Slice<starts = [1], ends = [9], axes = [1]>(m)", {2, 2}, {2, 3, 5, 6}, 9},
    {"ClipOfOpset6", "y = Clip<min = -1.0>(v)", {3}, {-1, 0, 3}, 6},
    {"DepthToSpace", "k = Constant<value_ints = [1, 4, 1, 1]>() x = Reshape(s, k) y = DepthToSpace<blocksize = 2>(x)", {1, 1, 2, 2}, {1, 2, 3, 4}},
    {"GatherFromTheEnd", "y = Gather<axis = 1>(m, back)", {2, 1}, {3, 6}},
    {"GatherElementsOfPartOfATable", "y = GatherElements(m, cells)", {2, 2}, {4, 5, 1, 5}},
    {"GatherNd", "y = GatherND(m, cells)", {2}, {6, 2}},
    {"GatherNdAtRunTime", "k = Cast<to = 7>(floatCells) y = GatherND(m, k)", {2}, {6, 2}},
    {"GatherNdInBatches", "k = Slice(repeats, l0, l2) y = GatherND<batch_dims = 1>(m, k)", {2}, {3, 4}},
    {"ScatterNd", "y = ScatterND(m, cells, pair)", {2, 3}, {1, 20, 3, 4, 5, 10}},
    {"ScatterNdAtRunTime", "k = Cast<to = 7>(floatCells) y = ScatterND(m, k, pair)", {2, 3}, {1, 20, 3, 4, 5, 10}},
    {"ScatterNdAddsRepeats", "y = ScatterND<reduction = \"add\">(v, repeats, v)", {3}, {-2, 0, 4}},
    {"ScatterElements", "y = ScatterElements<axis = 1>(m, cells, s)", {2, 3}, {1, 1, 2, 3, 4, 6}},
    {"ScatterElementsMultiplies", "y = ScatterElements<reduction = \"mul\">(m, cells, s)", {2, 3}, {3, 2, 3, 4, 40, 6}},
    {"TensorScatterGoesRound", "k = Concat<axis = 0>(l2, l0) y = TensorScatter<axis = 1, mode = \"circular\">(m, s, k)", {2, 3}, {2, 2, 1, 3, 4, 6}, 24},
    {"ReverseSequence", "k = Constant<value_ints = [2, 3]>() y = ReverseSequence<batch_axis = 0, time_axis = 1>(m, k)", {2, 3}, {2, 1, 3, 6, 5, 4}},
    {"TopKValues", "y, k = TopK(m, l2)", {2, 2}, {3, 2, 6, 5}},
    {"TopKKeepsTiesInOrder", "a, y = TopK<axis = 0, largest = 0>(floatRepeats, l2)", {2, 1}, {1, 0}},
    {"ShapeClampsItsRange", "y = Shape<start = -9, end = -1>(zeros)", {3}, {1, 2, 2}},
    {"Size", "y = Size(m)", {}, {6}},
    {"RangeDownwards", "d = Neg(i2) y = Range(i3, i0, d)", {2}, {3, 1}},
    {"RangeOfFloats", "y = Range(half, two, half)", {3}, {0.5, 1, 1.5}},
    {"ScalarOfAnEmptyShape", "e = Shape(two) y = ConstantOfShape<value = int64[1] {7}>(e)", {}, {7}},
    {"EmptyShapeArithmetic", "e = Shape(two) f = Mul(e, i2) g = Cast<to = 1>(f) y = Concat<axis = 0>(g, pair)", {2}, {10, 20}},
    {"ShapeFromAFloatInitializer", "a = Cast<to = 7>(s) k = Gather(a, i0) y = Expand(two, k)", {1, 2}, {2, 2}},
    {"EyeLike", "y = EyeLike<k = 1>(m)", {2, 3}, {0, 1, 0, 0, 0, 1}},
    {"UpperTriangle", "y = Trilu(m, i1)", {2, 3}, {0, 2, 3, 0, 0, 6}},
    {"LowerTriangleOfEverything", "y = Trilu<upper = 0>(s, highest)", {2, 2}, {1, 2, 3, 4}},
    {"OneHotCountsFromTheEnd", "k = Concat<axis = 0>(back, highest) y = OneHot<axis = 0>(k, i3, pair)", {3, 2}, {10, 10, 10, 10, 20, 10}},
    {"IfTakesOneBranch", "y = If<then_branch = a () => (float[3] p) { p = Neg(v) }, else_branch = b () => (float[3] q) { q = MatMul(v, s) }>(yes)",
     {3}, {2, 0, -3}},
  };
}

// These are ONNX Runtime's values, where it has the op.
std::vector<Example> imageExamples() {
  return {
    {"ConvOfFourDimensions", "a = Constant<value_ints = [1, 1, 1, 1, 2, 3]>() b = Constant<value_ints = [1, 1, 1, 1, 2, 1]>() x = Reshape(image, a) w = Reshape(keys, b) y = Conv(x, w)",
     {1, 1, 1, 1, 1, 3}, {9, 9, 15}},
    {"ConvTransposeOfFourDimensions", "a = Constant<value_ints = [1, 1, 1, 1, 2, 3]>() b = Constant<value_ints = [1, 1, 1, 1, 2, 1]>() x = Reshape(image, a) w = Reshape(keys, b) y = ConvTranspose(x, w)",
     {1, 1, 1, 1, 3, 3}, {1, 5, 3, 6, 12, 12, 8, 4, 12}},
    {"ConvTransposeToAShape", "y = ConvTranspose<strides = [2], output_shape = [9]>(row, taps)",
     {1, 1, 9}, {1, 10, 2, 20, 3, 30, 4, 40, 0}},
    {"ConvTransposeToSame", "y = ConvTranspose<auto_pad = \"SAME_LOWER\">(row, taps)",
     {1, 1, 4}, {12, 23, 34, 40}},
    {"MaxPoolIndicesByColumns", "v2, y = MaxPool<kernel_shape = [2, 2], storage_order = 1>(image)",
     {1, 1, 1, 2}, {2, 5}},
    {"MaxPoolOfFourDimensions", "a = Constant<value_ints = [1, 1, 2, 1, 1, 3]>() x = Reshape(image, a) y = MaxPool<kernel_shape = [2, 1, 1, 2]>(x)",
     {1, 1, 1, 1, 1, 2}, {5, 6}},
    {"MaxUnpool", "a, k = MaxPool<kernel_shape = [2], strides = [2]>(row) y = MaxUnpool<kernel_shape = [2], strides = [2]>(a, k)",
     {1, 1, 4}, {0, 2, 0, 4}},
    {"Col2Im", "a = Constant<value_ints = [1, 2, 3]>() n = Constant<value_ints = [4]>() k = Constant<value_ints = [2]>() x = Reshape(image, a) y = Col2Im(x, n, k)",
     {1, 1, 4}, {1, 9, 5, 6}},
    {"Lrn", "a = Constant<value_ints = [1, 4, 1, 1]>() x = Reshape(row, a) y = LRN<size = 3, alpha = 1.0>(x)",
     {1, 4, 1, 1}, {0.4792073, 0.5445455, 0.5082762, 0.7490872}},
    {"ResizeToNearest", "k = Constant<value_ints = [1, 1, 6]>() y = Resize(row, , , k)",
     {1, 1, 6}, {1, 1, 2, 3, 3, 4}},
    {"ResizeOfOpset10RoundsUpToShrink", "k = Constant<value = float[3] {1.0, 1.0, 0.8}>() y = Resize(row, k)",
     {1, 1, 3}, {1, 3, 4}, 10},
    {"ResizeLinearly", "k = Constant<value_floats = [1.0, 1.0, 1.0, 1.7]>() y = Resize<mode = \"linear\">(image, , k)",
     {1, 1, 2, 5}, {1, 2.529412, 4.882353, 3.882353, 3, 4, 3.235294, 2.058824, 4.235294, 6}},
    {"ResizeCubicallyWithoutAliasing", "k = Constant<value_ints = [1, 1, 2, 2]>() y = Resize<mode = \"cubic\", antialias = 1>(image, , , k)",
     {1, 1, 2, 2}, {2.444444, 3.930556, 3.069444, 4.555555}},
    {"ResizeARegion", "r = Constant<value_floats = [0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 1.0, 1.5]>() k = Constant<value_ints = [1, 1, 2, 4]>() y = Resize<mode = \"linear\", coordinate_transformation_mode = \"tf_crop_and_resize\", extrapolation_value = 9.0>(image, r, , k)",
     {1, 1, 2, 4}, {5, 11.0 / 3, 9, 9, 2, 14.0 / 3, 9, 9}},
    {"GridSample", "g = Constant<value = float[1,1,2,2] {-0.4, 0.2, 1.1, -0.5}>() y = GridSample(image, g)",
     {1, 1, 1, 2}, {3.02, 1.05}, 20},
    {"AffineGrid", "a = Constant<value_ints = [1, 2, 3]>() k = Constant<value_ints = [1, 1, 1, 2]>() t = Reshape(image, a) y = AffineGrid(t, k)",
     {1, 1, 2, 2}, {2.5, 4, 3.5, 8}, 20},
    {"CenterCropPad", "k = Constant<value_ints = [3, 2]>() y = CenterCropPad<axes = [2, 3]>(image, k)",
     {1, 1, 3, 2}, {1, 5, 4, 2, 0, 0}},
  };
}

// The values are ONNX Runtime's.
std::vector<Example> recurrentExamples() {
  return {
    {"LstmBothWays",
     R"(w = Constant<value = float[2,4,1] {-0.7, 0.7, -0.1, -0.2, 0.2, 0.2, -0.3, 0.4}>()
        r = Constant<value = float[2,4,1] {-0.4, 0.1, -1, -0.9, -0.8, 0.2, 0, -0.3}>()
        a, b, y = LSTM<hidden_size = 1, direction = "bidirectional">(steps, w, r))",
     {2, 2, 1}, {-0.05794969, -0.02260036, 0.2413716, 0.05120921}},
    {"LstmWithPeepholesAndLengths",
     R"(w = Constant<value = float[1,4,1] {-0.3, 0.8, 0.5, -0.5}>() r = Constant<value = float[1,4,1] {-0.3, 0.9, -0.2, 0}>()
        p = Constant<value = float[1,3] {0.5, -0.5, 0.3}>() n = Constant<value = int32[2] {1, 2}>()
        y = LSTM<hidden_size = 1, direction = "reverse", clip = 0.7>(steps, w, r, , n, , , p))",
     {2, 1, 2, 1}, {-0.1297359, 0.05878798, 0, -0.1409469}},
    {"GruResetsBeforeItsProduct",
     R"(w = Constant<value = float[1,3,1] {-0.5, 0.7, -0.2}>() r = Constant<value = float[1,3,1] {1, -0.9, 0.1}>()
        b = Constant<value = float[1,6] {-0.1, -0.4, -0.8, -0.8, 0.6, -0.7}>()
        y = GRU<hidden_size = 1>(steps, w, r, b))",
     {2, 1, 2, 1}, {-0.75037, -0.5159031, -0.9065907, -0.9235889}},
    {"GruResetsAfterItsProduct",
     R"(w = Constant<value = float[1,3,1] {-0.9, 0.1, -0.6}>() r = Constant<value = float[1,3,1] {-0.3, 0.6, 0.2}>()
        b = Constant<value = float[1,6] {-0.7, -0.7, 0.2, 0.7, -0.1, 0.3}>()
        y = GRU<hidden_size = 1, linear_before_reset = 1>(steps, w, r, b))",
     {2, 1, 2, 1}, {-0.2074054, 0.2051587, -0.09808569, -0.5791568}},
    {"RnnOfRelu",
     R"(w = Constant<value = float[1,1,1] {0.6}>() r = Constant<value = float[1,1,1] {-0.7}>()
        y = RNN<hidden_size = 1, activations = ["Relu"]>(steps, w, r))",
     {2, 1, 2, 1}, {0.6, 0, 0, 1.2}},
  };
}
// clang-format on

class OnnxOp : public OnnxTest, public ::testing::WithParamInterface<Example> {};

TEST_P(OnnxOp, FollowsItsDefinition) {
  const Example& example = GetParam();
  import({concat("() => () <", kOperands, "> {", example.nodes, "}"), example.opset,
          "graph { output { name: 'y' } }"});
  EXPECT_TRUE(gives(example.shape, example.values));
}

TEST(OnnxOps, AreListedInTheManual) {
  EXPECT_THAT(readFile(PARTITA_SOURCE_DIR "/docs/onnx.md"),
              ::testing::HasSubstr(onnx_import::supportedOpsTable()))
      << "`tools/dev onnx-conformance --list-ops` prints the table";
}

std::string nameOfExample(const ::testing::TestParamInfo<Example>& info) { return info.param.name; }

using ::testing::ValuesIn;
INSTANTIATE_TEST_SUITE_P(Elementwise, OnnxOp, ValuesIn(elementwiseExamples()), nameOfExample);
INSTANTIATE_TEST_SUITE_P(Reducing, OnnxOp, ValuesIn(reducingExamples()), nameOfExample);
INSTANTIATE_TEST_SUITE_P(Products, OnnxOp, ValuesIn(productExamples()), nameOfExample);
INSTANTIATE_TEST_SUITE_P(Images, OnnxOp, ValuesIn(imageExamples()), nameOfExample);
INSTANTIATE_TEST_SUITE_P(Recurrent, OnnxOp, ValuesIn(recurrentExamples()), nameOfExample);
INSTANTIATE_TEST_SUITE_P(Moving, OnnxOp, ValuesIn(movingExamples()), nameOfExample);

}  // namespace
}  // namespace partita::testing
