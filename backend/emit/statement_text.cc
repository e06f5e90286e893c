#include "backend/emit/statement_text.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

#include "backend/emit/expression.h"
#include "backend/emit/spelling.h"
#include "backend/step/decoding.h"
#include "base/program/dropout.h"
#include "base/support/text.h"
#include "ir/dialect/windows.h"

namespace partita::backend {
namespace {

using step::elementOf;

class StatementPrinter : StatementContext {
 public:
  explicit StatementPrinter(const StatementContext& context) : StatementContext(context) {}

  std::string print(step::LaunchOp op) {
    const auto& [name, source, isBatched, makers] = kernels.of(op);
    const Kernel& kernel = op.getKernel();
    const size_t copies = op.copies();
    std::vector<std::string> arguments;
    for (auto [index, parameter] : llvm::enumerate(kernel.parameters)) {
      std::vector<std::string> each;
      for (mlir::OpOperand& copy : op->getOpOperands().slice(index * copies, copies)) {
        each.push_back(at(copy));
      }
      arguments.push_back(!isBatched
                              ? each[0]
                              : concat("Each<", parameter.isWritten ? "" : "const ",
                                       storageType(parameter.type), ">{", listText(each), "}"));
    }
    for (const Symbol& symbol : source.symbols) arguments.push_back(text(Size(symbol)));
    if (target == Target::Cpu) return concat(name, "(", llvm::join(arguments, ", "), ");");
    // The count of blocks is made of the loops' sizes.
    note(countOf(kernel.rows) * countOf(kernel.columns));
    if (isBatched) arguments.push_back(source.blocks);
    return concat("launchEarly(", name, ", ",
                  copies > 1 ? concat(copies, " * (", source.blocks, ")") : source.blocks, ", ",
                  source.threads, ", stream,\n            ",
                  llvm::join(arguments, copies > 1 ? ",\n            " : ", "), ");");
  }

  std::string makerText(step::LaunchOp op, int threads) {
    const KernelTable::Entry& entry = kernels.of(op);
    std::vector<std::string> members;
    for (auto [parameter, operand] : llvm::zip(op.getKernel().parameters, op->getOpOperands())) {
      if (!parameter.isWritten) members.push_back(at(operand));
    }
    for (const Symbol& symbol : entry.makers.at(threads).symbols)
      members.push_back(text(Size(symbol)));
    return entry.makerName(threads) + listText(members);
  }

  std::string print(step::CopyOp op) {
    return call("step.copy", {at(op.getOutMutable()), at(op.getInMutable()),
                              text(op.getCount() * byteWidth(elementOf(op.getOut())))});
  }

  std::string print(step::TransposeOp op) {
    return call(
        "transposeFp8",
        {text(Strides{op.getBatch(), op.getRows(), op.getColumns(), op.getPitch(), op.getStride()}),
         at(op.getInMutable()), at(op.getScalesMutable()), at(op.getOutMutable()), "stream"});
  }

  static std::string formatText(const NarrowRows& rows) {
    std::string format = nameOf(rows.format);
    format[0] = llvm::toUpper(format[0]);
    return "NarrowFormat::" + format;
  }

  static std::string narrowText(const NarrowRows& rows) {
    return concat("{", formatText(rows), ", ", rows.columns, ", ", rows.group, "}");
  }

  template <class Op>
  static std::string narrowField(Op op) {
    return op.getNarrowB() ? ", .narrowB = " + narrowText(*op.getNarrowB()) : "";
  }

  std::string print(step::WidenOp op) {
    std::string problem =
        concat("{.narrow = ", narrowText(op.getNarrow()), ", .type = ", type(op.getOut()),
               field("rows", op.getRows()), field("columns", op.getColumns()));
    if (const std::optional<Size> begin = op.getSliceBegin())
      problem += concat(field("firstColumn", *begin), " % ", op.getNarrow().group);
    return call("step.widen", {problem + "},\n           " + at(op.getInMutable()),
                               at(op.getPicksMutable()), at(op.getOutMutable())});
  }

  // Of a product's arrays, or of those that are not FP8 codes.
  template <class Op>
  std::string productType(Op op) {
    return type(isFp8(elementOf(op.getA())) ? op.getOut() : op.getA());
  }

  template <class Op>
  static bool isWide(Op op) {
    return elementOf(op.getOut()) != elementOf(op.getA()) && !isFp8(elementOf(op.getA()));
  }

  template <class Op>
  std::string fp8Field(Op op, const std::string& scale = "nullptr") {
    if (!isFp8(elementOf(op.getA()))) return "";
    return concat(",\n             .fp8 = {true, ", type(op.getA()), ", ",
                  op.getNarrowB() ? "DType::F8E4M3" : type(op.getB()), ", ", scale, "}");
  }

  std::string print(step::MatmulOp op) {
    const bool isBatched = op.getBatch() != 1;
    std::string problem =
        concat("{.type = ", productType(op), isBatched ? field("batch", op.getBatch()) : "",
               field("m", op.getM()), field("n", op.getN()), field("k", op.getK()),
               op.getTransposeA() ? ", .transposeA = true" : "",
               op.getTransposeB() ? ", .transposeB = true" : "",
               ",\n             .pitchA = ", text(op.getPitchA()), field("pitchB", op.getPitchB()),
               field("pitchOut", op.getPitchOut()));
    if (isBatched) {
      problem += field("strideA", op.getStrideA()) + field("strideB", op.getStrideB()) +
                 field("strideOut", op.getPitchOut() * op.getM());
    }
    if (op.getActivation()) {
      problem += concat(", .activation = Activation::",
                        op.getActivation() == Function::Relu ? "Relu" : "GeluTanh");
    }
    if (isWide(op)) problem += ", .isWide = true";
    problem += narrowField(op) + packingField() + fp8Field(op, at(op.getScaleMutable()));
    if (op.getCut()) {
      problem = joined({partText(*op.getGroup(), *op.getCut(), *op.getFirst(), text(op.getM())),
                        op.getPacksOut() ? "true" : "false"}) +
                ",\n            " + problem;
    }
    const std::string residual = op.getAccumulates() ? concat(isLaterMicrobatch(), " ? ",
                                                              at(op.getOutMutable()), " : nullptr")
                                                     : at(op.getResidualMutable());
    std::string function = op.getCut() ? "step.matmulPart" : "step.matmul";
    if (target == Target::Cuda && step::suitsFewRows(op)) {
      function = concat("multiplyRows<", storageType(elementOf(op.getA())), ", ",
                        formatText(op.getNarrowB().value_or(NarrowRows())), ">");
      problem = "step,\n            " + problem;
    }
    return call(function.c_str(),
                {problem + "},\n            " + at(op.getAMutable()), at(op.getBMutable()),
                 at(op.getBiasMutable()), residual, at(op.getOutMutable()) + moreArguments});
  }

  std::string print(step::AttentionOp op) {
    return attentionText("attend", op, op.getBiasMaySwamp()) + ");";
  }

  std::string print(step::AttentionGradientOp op) {
    std::string head = attentionText("attendBackward", op, false);
    head += concat(
        ", ", at(op.getOutGradientMutable()), ",\n    ",
        listText(std::array{text(op.getOutGradientStrides()), text(op.getQueryGradientStrides()),
                            text(op.getKeyGradientStrides()), text(op.getValueGradientStrides())}));
    return head + ",\n    " +
           joined({at(op.getQueryGradientMutable()), at(op.getKeyGradientMutable()),
                   at(op.getValueGradientMutable()), at(op.getScratchMutable())}) +
           ");";
  }

  std::string print(step::PagedAttentionOp op) {
    const auto rows = [&](const char* name, mlir::OpOperand& operand, const Strides& strides) {
      return concat("\n     .", name, " = {", at(operand), ", ", text(strides).substr(1), ",");
    };
    const auto isInput = [](mlir::Value table) {
      return step::bufferOf(table).getKind() == step::BufferKind::Input;
    };
    return concat(
        "attendPaged<", storageType(elementOf(op.getOut())), ", ", op.getWidth(),
        target == Target::Cuda && op.getSoftCap() ? ", true" : "", ">(\n    {.extents = ",
        op.getTokenCount()
            ? concat("{", text(*op.getTokenCount()), ", ", *op.getSequenceCount(), "}")
            : "step.extents()",
        field("heads", op.getHeads()), field("groups", op.getGroups()),
        ", .longest = ", op.getLongest(), ", .window = ", op.getWindow(),
        ", .scale = ", text(op.getScale()), softCapText(op), ",",
        rows("query", op.getQueryMutable(), op.getQueryStrides()),
        rows("key", op.getKeyMutable(), op.getKeyStrides()),
        rows("value", op.getValueMutable(), op.getValueStrides()),
        "\n     .keyCache = ", at(op.getKeyCacheMutable()),
        ", .valueCache = ", at(op.getValueCacheMutable()),
        ",\n     .sequences = ", at(op.getSequencesMutable()),
        ", .pages = ", at(op.getPagesMutable()),
        isInput(op.getSequences()) && isInput(op.getPages()) ? ", .hasInputTables = true" : "",
        op.getSinks() ? ", .sinks = " + at(op.getSinksMutable()) : "",
        ",\n     .out = ", at(op.getOutMutable()), "}",
        op.getScratch() ? ", " + at(op.getScratchMutable()) + ", stream" : "", moreArguments, ");");
  }

  std::string print(step::ScatterAddOp op) {
    return call("step.scatterAdd",
                {concat("{.type = ", type(op.getUpdates()), field("batch", op.getBatch()),
                        field("lookups", op.getLookups()), field("rows", op.getRows()),
                        field("width", op.getWidth()),
                        op.getAccumulates() ? ", .accumulates = " + isLaterMicrobatch() : "",
                        "},\n                ", at(op.getUpdatesMutable())),
                 at(op.getIndicesMutable()), at(op.getOutMutable())});
  }

  std::string print(step::ScatterOp op) {
    return concat(
        "scatter<", reductionText(op.getReduction()), ">(step, ",
        text(Strides{op.getBatch(), op.getLookups(), op.getRows(), op.getWidth()}), ",\n    ",
        joined({at(op.getUpdatesMutable()), at(op.getIndicesMutable()), at(op.getOutMutable())}),
        ");");
  }

  std::string print(step::RecurrentOp op) {
    return recurrentText(
        "recur", op,
        {at(op.getProjectionsMutable()), at(op.getWeightsMutable()), at(op.getInitialMutable()),
         at(op.getBiasMutable()), at(op.getOutMutable()), at(op.getPreviousMutable()),
         at(op.getGatesMutable()), at(op.getKeptMutable())});
  }

  std::string print(step::RecurrentGradientOp op) {
    return recurrentText("recurBackward", op,
                         {at(op.getGatesMutable()), at(op.getWeightsMutable()),
                          at(op.getOutGradientMutable()), at(op.getKeptMutable()),
                          at(op.getPreviousMutable()), at(op.getProjectionsGradientMutable()),
                          at(op.getInitialGradientMutable()), at(op.getProductsGradientMutable())});
  }

  std::string print(step::SortOp op) {
    return call("sortRows", {"step",
                             listText(std::array<std::string, 5>{
                                 type(op.getIn()), text(op.getRows()), text(op.getWidth()),
                                 text(op.getCount()), op.getAscending() ? "true" : "false"}),
                             inAndOut(op), at(op.getScratchMutable())});
  }

  std::string print(step::TopKOp op) {
    return call("step.experts().topK",
                {listText(std::array{type(op.getIn()), text(op.getRows()), text(op.getWidth()),
                                     text(op.getCount())}),
                 inAndOut(op)});
  }

  std::string print(step::ConvolutionOp op) {
    constexpr std::array kGives{"Output", "Input", "Weight"};
    const std::string problem = concat(
        "\n    {.gives = runtime::Convolution::Gives::", kGives[static_cast<size_t>(op.getGives())],
        ", .type = ", type(op.getA()), field("batch", op.getBatch()),
        field("groups", op.getGroups()), field("channels", op.getChannels()),
        field("filters", op.getFilters()), windowsText(op),
        op.getWeightChannelsLast() ? ", .weightChannelsLast = true" : "",
        elementOf(op.getOut()) != elementOf(op.getA()) ? ", .isWide = true" : "",
        op.getAccumulates() ? ", .accumulates = " + isLaterMicrobatch() : "", "},\n    ");
    return call("step.convolutions().convolve",
                {problem + at(op.getAMutable()), at(op.getBMutable()), at(op.getOutMutable())});
  }

  std::string print(step::PoolOp op) {
    constexpr std::array kKinds{"Max", "ArgMax", "Sum", "Spread", "MaxSpread"};
    const std::string problem = concat(
        "\n    {.kind = runtime::Pool::Kind::", kKinds[static_cast<size_t>(op.getPooling())],
        ", .type = ", type(op.getIn()), field("outer", op.getOuter()),
        field("inner", op.getInner()), windowsText(op),
        op.getAdaptive() ? ", .isAdaptive = true" : "", field("scale", op.getScale()), "},\n    ");
    return call("step.convolutions().pool", {problem + at(op.getInMutable()),
                                             at(op.getComparedMutable()), at(op.getOutMutable())});
  }

  std::string print(step::RouteOp op) {
    const int64_t slots = (op.getTokens() * op.getSlots()).largest();
    if (!std::in_range<int32_t>(slots)) {
      refuse(printable(op.getLabel().str()), ": a rank would route ", slots,
             " choices, which is over 2^31; use more --microbatches or a smaller batch");
    }
    return call("step.experts().route",
                {routingText(op), at(op.getChoicesMutable()), at(op.getTableMutable())});
  }

  std::string print(step::DispatchOp op) {
    return moveText("step.experts().dispatch", op, op.getOut(), op.getIn());
  }

  std::string print(step::CombineOp op) {
    return moveText("step.experts().combine", op, op.getIn(), op.getOut());
  }

  std::string print(step::GroupedMatmulOp op) {
    const std::string accumulates = op.getAccumulates() ? isLaterMicrobatch() : "true";
    const std::string problem =
        concat("\n    {.routing = ", routingText(op),
               op.getGivesWeights() ? ", .form = runtime::GroupedMatmul::Form::Weights" : "",
               ", .type = ", productType(op), field("n", op.getN()), field("k", op.getK()),
               op.getTransposeB() ? ", .transposeB = true" : "",
               ",\n     .pitchA = ", text(op.getPitchA()), field("pitchB", op.getPitchB()),
               field("pitchOut", op.getPitchOut()), field("expertStride", op.getExpertStride()),
               isWide(op) ? ", .isWide = true" : "",
               op.getAccumulates() || op.getAdds() ? ", .accumulates = " + accumulates : "",
               narrowField(op), packingField(), fp8Field(op), "},\n    ");
    return call("step.experts().matmul", {problem + at(op.getTableMutable()), at(op.getAMutable()),
                                          at(op.getBMutable()), at(op.getOutMutable())});
  }

  std::string print(step::AllReduceOp op) {
    return call("step.allReduce", {listText(op.getGroup()), type(op.getOut()),
                                   text(op.getReduction()), text(op.getCount()), inAndOut(op)});
  }

  std::string print(step::AllGatherOp op) {
    if (op.getCount()) return gatherPartText(op);
    return call("step.allGather", {listText(op.getGroup()), type(op.getOut()), text(op.getCut()),
                                   inAndOut(op), at(op.getStagingMutable())});
  }

  std::string print(step::ReduceScatterOp op) {
    return call("step.reduceScatter",
                {listText(op.getGroup()), type(op.getOut()), text(op.getReduction()),
                 text(op.getCut()), inAndOut(op), at(op.getStagingMutable())});
  }

  std::string print(step::AllToAllOp op) {
    return call("step.allToAll", {listText(op.getGroup()), type(op.getOut()), text(op.getInCut()),
                                  text(op.getOutCut()), inAndOut(op), at(op.getInStagingMutable()),
                                  at(op.getOutStagingMutable())});
  }

  std::string print(step::PermuteOp op) {
    return call("step.permute",
                {listText(op.getGroup()), listText(op.getTarget()), type(op.getOut()),
                 text(op.getInCount()), text(op.getOutCount()), inAndOut(op)});
  }

  std::string print(step::PassOp op) {
    return call("step.pass", {listText(op.getGroup()),
                              concat("{", static_cast<int64_t>(op.getAhead()), ", ",
                                     op.getMirrored() ? "true" : "false", "}"),
                              type(op.getOut()), text(op.getCount()), inAndOut(op)});
  }

  std::string print(step::RowsOp op) {
    const Strides pitches = op.getPitches();
    const auto side = [&](const mlir::MutableOperandRange& values, const Strides& strides,
                          const mlir::MutableOperandRange& statistics, const Size& pitch) {
      return concat("\n    rowsAt(",
                    joined({at(values), text(strides), at(statistics), text(pitch)}), ")");
    };
    return call(
        "combineRows",
        {"step",
         text(Strides{op.getBatch(), op.getHeads(), op.getGroups(), op.getPositions(),
                      op.getWidth()}),
         side(op.getInMutable(), op.getInStrides(), op.getInStatisticsMutable(), pitches[0]),
         side(op.getAddendMutable(), op.getAddendStrides(), op.getAddendStatisticsMutable(),
              pitches[1]),
         side(op.getOutMutable(), op.getOutStrides(), op.getOutStatisticsMutable(), pitches[2])});
  }

  std::string print(step::SumStagesOp op) {
    return call("step.allReduceStages", {listText(op.getStages()), type(op.getOut()),
                                         text(Reduction::Sum), text(op.getCount()), inAndOut(op)});
  }

  static std::string print(step::WaitOp op) {
    return call("step.awaitBucket", {laneText(op.getStream())});
  }

 private:
  static std::string windowsText(mlir::Operation* op) {
    const Windows windows = ir::windowsOf(op);
    const auto axisText = [](const WindowAxis& axis) {
      return listText(
          std::array{axis.input, axis.output, axis.taps, axis.stride, axis.dilation, axis.pad});
    };
    return concat(",\n     .windows = {", listText(llvm::map_range(windows.axes, axisText)), "}");
  }

  template <class Op>
  std::string recurrentText(const char* function, Op op,
                            std::initializer_list<std::string> arrays) {
    std::string cell = op.getCell().str();
    cell[0] = llvm::toUpper(cell[0]);
    return concat(function, "<Cell::", cell, ", ", storageType(elementOf(op.getWeights())),
                  ">(\n    step, {.type = ", type(op.getWeights()), field("batch", op.getBatch()),
                  field("steps", op.getSteps()), field("hidden", op.getHidden()),
                  op.getReverse() ? ", .isReversed = true" : "",
                  op.getBatchMajor() ? ", .isBatchMajor = true" : "", "},\n    {", joined(arrays),
                  "}, ", at(op.getScratchMutable()), ");");
  }

  template <class Op>
  std::string routingText(Op op) {
    return text(Strides{op.getTokens(), op.getSlots(), op.getExperts()});
  }

  template <class Op>
  std::string moveText(const char* function, Op op, mlir::Value rows, mlir::Value array) {
    const std::string move =
        listText(std::array{routingText(op), type(rows), type(array), text(op.getWidth()),
                            text(op.getExpertStride()), text(op.getTokenStride())});
    return call(function, {move + ",\n    " + at(op.getTableMutable()), inAndOut(op)});
  }

  std::string gatherPartText(step::AllGatherOp op) {
    const step::Exchange exchange = op.exchange(op->getParentOfType<step::ProgramOp>().mesh());
    const std::string packed = at(op.getStagingMutable());
    return call("step.allGather", {listText(op.getGroup()), type(op.getOut()),
                                   text(Cut{1, {.size = exchange.received.factor}, 1}),
                                   at(op.getInMutable()), packed, "nullptr"}) +
           "\n" +
           call("step.unpackPart",
                {partText(op.getGroup(), op.getCut(), *op.getFirst(), text(exchange.sent)),
                 type(op.getOut()), packed, at(op.getOutMutable())});
  }

  std::string partText(llvm::ArrayRef<int32_t> group, const Cut& cut, uint64_t first,
                       const std::string& count) {
    return listText(std::array{listText(group), text(cut), std::to_string(first), count});
  }

  template <class Op>
  std::string softCapText(Op op) {
    const std::optional<llvm::APFloat> cap = op.getSoftCap();
    return cap ? field("softCap", *cap) : "";
  }

  // Up to the result.
  template <class Op>
  std::string attentionText(std::string head, Op op, bool maySwamp) {
    const DType bias = elementOf(op.getBias() ? op.getBias() : op.getOut());
    // On CUDA the template's arguments build the kernel that runs if cuDNN refuses.
    if (target == Target::Cuda) {
      head += concat("<", storageType(elementOf(op.getOut())), ", ", storageType(bias), ", ",
                     op.getKeyWidth().largest(), ", ", op.getValueWidth().largest(),
                     maySwamp ? ", true>" : ">");
    }
    head += concat("(\n    step,\n    {.type = ", type(op.getOut()),
                   ", .biasType = ", enumText(bias), field("batch", op.getBatch()),
                   field("heads", op.getHeads()), field("groups", op.getGroups()),
                   ",\n     .queries = ", text(op.getQueries()), field("keys", op.getKeys()),
                   field("keyWidth", op.getKeyWidth()), field("valueWidth", op.getValueWidth()),
                   ",\n     .query = ", text(op.getQueryStrides()),
                   field("key", op.getKeyStrides()), field("value", op.getValueStrides()),
                   op.getBias() ? field("bias", *op.getBiasStrides()) : "",
                   ",\n     .out = ", text(op.getOutStrides()), field("scale", op.getScale()),
                   softCapText(op));
    if (op.getCausal()) {
      head += concat(", .causal = true, .window = ", op.getWindow(),
                     field("firstQuery", op.getFirstQuery().value_or(Affine())));
    }
    if (op.getStatistics()) head += ",\n     .statistics = " + at(op.getStatisticsMutable());
    if (op.getHasRemainders()) head += ", .hasRemainders = true";
    const auto addIntegers = [&](const char* name, const mlir::MutableOperandRange& values,
                                 const std::optional<Strides>& strides) {
      if (strides) head += concat(",\n     .", name, " = {", at(values), ", ", text(*strides), "}");
    };
    addIntegers("queryDocuments", op.getQueryDocumentsMutable(), op.getQueryDocumentStrides());
    addIntegers("keyDocuments", op.getKeyDocumentsMutable(), op.getKeyDocumentStrides());
    addIntegers("seeds", op.getSeedsMutable(), op.getSeedStrides());
    if (const std::optional<llvm::APFloat> rate = op.getDropout()) {
      const double exact = rate->convertToDouble();
      head += concat(", .dropBelow = ", dropoutThreshold(exact), "U",
                     field("keptGain", llvm::APFloat(dropoutGain(exact))),
                     field("firstKey", op.getFirstKey().value_or(Affine())));
    }
    return head + "},\n    " +
           joined({at(op.getQueryMutable()), at(op.getKeyMutable()), at(op.getValueMutable()),
                   (op.getBiasMayBeIdle() ? "step.masksNothing() ? nullptr : " : "") +
                       at(op.getBiasMutable()),
                   at(op.getOutMutable())});
  }

  const char* packingField() const { return mayPackB ? ", .mayPackB = true" : ""; }

  std::string at(mlir::OpOperand& operand) { return address(operand); }
  std::string at(const mlir::MutableOperandRange& optional) {
    return optional.empty() ? "nullptr" : at(optional[0]);
  }
  template <class Op>
  std::string inAndOut(Op op) {
    return joined({at(op.getInMutable()), at(op.getOutMutable())});
  }

  void note(const Size& size) { symbols.insert(size.symbols.begin(), size.symbols.end()); }
  std::string text(const Size& size) {
    note(size);
    return sizeText(size);
  }
  std::string text(const Affine& index) {
    for (const Affine::Term& term : index.terms) note(term.size);
    return affineText(index);
  }
  std::string text(const Strides& strides) {
    return listText(llvm::map_range(strides, [&](const Size& stride) { return text(stride); }));
  }
  std::string text(const Cut& cut) {
    return listText(std::array{text(cut.outer), wholeSizeText(cut.dim), text(cut.inner),
                               listText(cut.dim.axes)});
  }
  static std::string text(Reduction reduction) {
    return concat("Reduction::", reductionText(reduction));
  }
  static std::string text(const llvm::APFloat& value) {
    return literalText(DType::F32, {.real = value.convertToFloat()});
  }
  std::string isLaterMicrobatch() { return text(Size(Symbol{Symbol::Kind::Microbatch})) + " > 0"; }
  static std::string type(mlir::Value operand) { return enumText(elementOf(operand)); }
  template <class T>
  std::string field(const char* name, const T& value) {
    return concat(", .", name, " = ", text(value));
  }

  static std::string joined(std::initializer_list<std::string> parts) {
    return llvm::join(parts, ", ");
  }
  static std::string call(const char* function, std::initializer_list<std::string> arguments) {
    return concat(function, "(", joined(arguments), ");");
  }
};

}  // namespace

KernelTable::KernelTable(step::ProgramOp program, Target target) {
  llvm::MapVector<step::KernelAttr, Entry> found;
  program.walk([&](step::LaunchOp launch) {
    const size_t number = found.size();
    Entry& entry = found[launch.getKernelAttr()];
    if (entry.name.empty())
      entry.name = concat("k", number, "_", identifierText(launch.getLabel()));
    entry.isBatched |= launch.copies() > 1;
    if (!llvm::isa<step::FusedOp>(launch->getParentOp())) return;
    entry.makers.try_emplace(step::makerThreadsOf(&launch->getBlock()->back()));
  });
  for (auto& [attribute, entry] : found) {
    Kernel kernel = attribute.getValue();
    kernel.isBatched = entry.isBatched;
    entry.source = target == Target::Cuda ? printForCuda(kernel) : printForCpu(kernel);
    definitions_ += concat(definitions_.empty() ? "" : "\n", entry.source.qualifiers, " ",
                           entry.name, entry.source.text);
    for (auto& [threads, maker] : entry.makers) {
      maker = printMaker(attribute.getValue(), threads);
      definitions_ += concat("\n", maker.qualifiers, " ", entry.makerName(threads), maker.text);
    }
    entries_[attribute] = std::move(entry);
  }
}

std::string fusedText(step::FusedOp fused,
                      llvm::function_ref<StatementContext(size_t place)> contextOf) {
  mlir::Operation* call = &fused.getBody()->back();
  const auto launches = llvm::to_vector(fused.getBody()->getOps<step::LaunchOp>());
  std::string arguments, launched;
  for (const step::MadeOperand& operand : step::operandsToMake(call)) {
    const auto* maker = llvm::find_if(
        launches, [&](step::LaunchOp launch) { return step::canMake(launch, operand); });
    arguments += ",\n    ";
    arguments += maker == launches.end() ? "Stored{}"
                                         : StatementPrinter(contextOf(maker - launches.begin()))
                                               .makerText(*maker, step::makerThreadsOf(call));
  }
  for (auto [place, launch] : llvm::enumerate(launches)) {
    launched += statementText(launch, contextOf(place)) + "\n";
  }
  StatementContext context = contextOf(launches.size());
  context.moreArguments = concat(arguments, ", [&] {\n", indented(launched), "}");
  return statementText(call, context);
}

// A statement that has no `print` above does not compile.
std::string statementText(mlir::Operation* statement, const StatementContext& context) {
  return llvm::TypeSwitch<mlir::Operation*, std::string>(statement)
      .Case<
#define GET_OP_LIST
#include "backend/step/ops.cc.inc"
          >([&]<class Op>(Op op) -> std::string {
        if constexpr (Op::template hasTrait<step::Statement::Trait>() &&
                      !Op::template hasTrait<mlir::OpTrait::OneRegion>()) {
          return StatementPrinter(context).print(op);
        }
        fail("internal error: ", Op::getOperationName().str(), " has no call");
      });
}

}  // namespace partita::backend
