#include "backend/emit/printer.h"

#include "backend/emit/expression.h"
#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

// An f32 total loses what is added to it after many more steps than this.
constexpr int64_t kMostStepsInFloat = 1 << 14;
constexpr int64_t kMostPrefetchedElements = 1 << 14;

}  // namespace

KernelPrinter::KernelPrinter(const Kernel& kernel, bool hasWideOffsets)
    : kernel_(kernel), hasWideOffsets_(hasWideOffsets) {}

void KernelPrinter::line(const std::string& text) {
  body_ += std::string(text.starts_with('#') ? 0 : 2 * depth_, ' ') + text + "\n";
}

void KernelPrinter::open(const std::string& head) {
  line(head + " {");
  ++depth_;
}

void KernelPrinter::close(const char* tail) {
  --depth_;
  line(concat("}", tail));
}

KernelSource KernelPrinter::finish(std::string qualifiers, const char* promise) {
  std::string text = "(", picks;
  const size_t count = kernel_.parameters.size() + symbols_.size() + (kernel_.isBatched ? 1 : 0);
  size_t written = 0;
  const auto separator = [&] { return ++written < count ? "," : ""; };
  for (auto [index, parameter] : llvm::enumerate(kernel_.parameters)) {
    std::string shape;
    for (const Size& extent : parameter.extents) {
      shape += (shape.empty() ? "" : ", ") + sizeText(extent);
    }
    const std::string type =
        concat(parameter.isWritten ? "" : "const ", storageType(parameter.type));
    const std::string name = bufferName(index);
    text += kernel_.isBatched ? concat("\n    const Each<", type, "> all_", name)
                              : concat("\n    ", type, "* ", promise, name);
    text += concat(separator(), "  // [", shape, "]");
    picks +=
        concat("  ", type, "* const ", name, " = all_", name, ".at[blockIdx.x / blocksEach];\n");
  }
  for (const Symbol& symbol : symbols_) {
    text += concat("\n    ", offsetType(), " ", symbolName(symbol), separator());
  }
  text += kernel_.isBatched ? "\n    unsigned blocksEach\n) {\n" + picks : "\n) {\n";
  return {std::move(qualifiers), text + body_ + "}\n", {symbols_.begin(), symbols_.end()}};
}

KernelSource KernelPrinter::finishMaker() {
  std::string members, result, prefetches;
  for (auto [index, parameter] : llvm::enumerate(kernel_.parameters)) {
    const std::string pointer = concat(storageType(parameter.type), "* ", bufferName(index));
    if (parameter.isWritten) {
      result = pointer;
    } else {
      members += concat("  const ", pointer, ";\n");
    }
    if (!parameter.isWritten && parameter.count().isConstant() &&
        parameter.storedCount <= kMostPrefetchedElements) {
      prefetches +=
          concat("    prefetchArray(", bufferName(index), ", ", parameter.storedCount, ");\n");
    }
  }
  for (const Symbol& symbol : symbols_) members += concat("  int64_t ", symbolName(symbol), ";\n");
  return {"struct",
          concat(" {\n", members, "\n  __device__ __forceinline__ void prepare() const {\n",
                 prefetches, "  }\n\n  __device__ __forceinline__ void operator()(", result,
                 ", int begin, int end) const {\n", indented(body_), "  }\n};\n"),
          {symbols_.begin(), symbols_.end()}};
}

std::string KernelPrinter::text(const Size& size) {
  symbols_.insert(size.symbols.begin(), size.symbols.end());
  return size.isConstant() || (size.factor == 1 && size.symbols.size() == 1)
             ? sizeText(size)
             : "(" + sizeText(size) + ")";
}

std::string KernelPrinter::turnsOf(const std::vector<Loop>& loops) {
  const RowLimit& limit = kernel_.limit;
  if (!limit.exists() || loops.front().id != kernel_.outermost().id) return text(countOf(loops));
  return concat(offsetType(), "(", bufferName(limit.table), "[0]) * ",
                text(limit.turns * countOf(std::vector<Loop>{loops.begin() + 1, loops.end()})));
}

std::string KernelPrinter::text(const Affine& index, bool isWide) {
  for (const Affine::Term& term : index.terms) {
    symbols_.insert(term.size.symbols.begin(), term.size.symbols.end());
  }
  const bool widens = isWide && !hasWideOffsets_;
  return affineText(index, [&](const Atom& atom) -> std::string {
    if (atom.kind == Atom::Kind::One) {
      const auto isProduct = [](const Affine::Term& term) { return !term.size.isConstant(); };
      return widens && llvm::any_of(index.terms, isProduct) ? "int64_t{1}" : "";
    }
    if (atom.kind == Atom::Kind::Value)
      return isWide ? value(atom.id) : "int(" + value(atom.id) + ")";
    const bool hasLane = atom.id == kernel_.innermost().id && !laneOffset.empty();
    const std::string name = loopName(atom.id) + (hasLane ? " + " + laneOffset : "");
    return widens ? "int64_t(" + name + ")" : hasLane ? "(" + name + ")" : name;
  });
}

std::string KernelPrinter::value(int id) const {
  const Instruction& instruction = kernel_.body[id];
  if (instruction.opcode != Opcode::Literal) return concat("v", id);
  return literalText(instruction.type, std::bit_cast<ir::Scalar>(instruction.bits));
}

std::string KernelPrinter::bufferName(int buffer) const {
  const KernelParameter& of = kernel_.parameters[buffer];
  return concat(of.isFaultSlot ? "fault" : of.isWritten ? "out" : "in", buffer);
}

std::string KernelPrinter::address(int id) {
  return bufferName(kernel_.body[id].buffer) + " + (" + text(kernel_.body[id].index) + ")";
}

void KernelPrinter::define(int id, const std::string& expression) {
  line(concat("const ", registerType(kernel_.body[id].type), " ", value(id), " = ", expression,
              ";"));
}

void KernelPrinter::defineLoaded(int id, const std::string& element) {
  const DType type = kernel_.body[id].type;
  define(id, isFloat(type) && type != DType::F32 ? "float(" + element + ")" : element);
}

std::string KernelPrinter::storedElement(int id) const {
  const Instruction& store = kernel_.body[id];
  const std::string stored = value(store.arguments[0]);
  const bool isNarrow = isFloat(store.type) && store.type != DType::F32;
  return isNarrow ? concat(storageType(store.type), "(", stored, ")") : stored;
}

std::string KernelPrinter::expression(const Instruction& instruction) {
  std::vector<std::string> arguments;
  arguments.reserve(instruction.arguments.size());
  for (int argument : instruction.arguments) arguments.push_back(value(argument));
  if (instruction.opcode == Opcode::Position) return text(instruction.index, true);
  if (instruction.opcode == Opcode::Clamp) {
    return concat("clampIndex(", text(instruction.index, true), ", ", text(instruction.bound), ")");
  }
  if (instruction.opcode == Opcode::CheckIndex) {
    return concat("checkedIndex(", arguments[0], ", ", text(instruction.bound), ", ",
                  instruction.wraps ? "true" : "false", ", ", bufferName(instruction.buffer), ")");
  }
  const DType from = kernel_.body[instruction.arguments.back()].type;
  return instruction.opcode == Opcode::Convert
             ? conversionText(from, instruction.type, arguments[0])
             : functionText(instruction.function, from, arguments);
}

void KernelPrinter::print(int id) {
  const Instruction& instruction = kernel_.body[id];
  const auto element = [&] {
    return bufferName(instruction.buffer) + "[" + text(instruction.index) + "]";
  };
  if (instruction.opcode == Opcode::Load) {
    defineLoaded(id, element());
  } else if (instruction.opcode == Opcode::Store) {
    line(element() + " = " + storedElement(id) + ";");
  } else if (instruction.opcode != Opcode::Literal) {
    define(id, expression(instruction));
  }
}

bool KernelPrinter::needsDoubleTotal(int id, int64_t steps) const {
  const Instruction& instruction = kernel_.body[id];
  return isFloat(instruction.type) && instruction.reduction == Reduction::Sum &&
         steps > kMostStepsInFloat;
}

void KernelPrinter::startTotal(int id, int64_t steps) {
  const Instruction& instruction = kernel_.body[id];
  line(concat(
      needsDoubleTotal(id, steps) ? "double" : registerType(instruction.type), " ", total(id),
      " = ", literalText(instruction.type, ir::identityOf(instruction.reduction, instruction.type)),
      ";"));
}

void KernelPrinter::addToTotal(int id) {
  const Instruction& instruction = kernel_.body[id];
  const std::string next = value(instruction.arguments[0]);
  if (isFloat(instruction.type) && instruction.reduction == Reduction::Sum) {
    line(concat(total(id), " += ", next, ";"));
  } else {
    line(concat(total(id), " = ", reductionText(instruction.reduction), "{}(", total(id), ", ",
                next, ");"));
  }
}

}  // namespace partita::backend
