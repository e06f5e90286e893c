#include "backend/step/syntax.h"

namespace partita::backend {
namespace {

using Names = llvm::function_ref<llvm::StringRef(int)>;

class Printing final : public Syntax {
 public:
  explicit Printing(mlir::AsmPrinter& printer) : out_(printer.getStream()) {}

  void number(int64_t& value) override { word() << value; }
  void choice(int& index, Names nameAt) override { word() << nameAt(index); }
  bool clause(llvm::StringRef keyword, bool isPresent) override {
    if (isPresent) word() << keyword;
    return isPresent;
  }
  void list(size_t size, llvm::function_ref<void(size_t)> item) override {
    word() << '[';
    for (size_t at = 0; at < size; ++at) {
      gap_ = at == 0 ? "" : ", ";
      item(at);
    }
    out_ << ']';
  }

 private:
  llvm::raw_ostream& word() { return out_ << std::exchange(gap_, " "); }

  llvm::raw_ostream& out_;
  const char* gap_ = "";
};

// After its first error it reads nothing more.
class Parsing final : public Syntax {
 public:
  explicit Parsing(mlir::AsmParser& parser) : parser_(parser) {}

  void number(int64_t& value) override { isGood = isGood && !parser_.parseInteger(value); }
  void choice(int& index, Names nameAt) override {
    std::string expected;
    for (int at = 0; isGood && !nameAt(at).empty(); ++at) {
      if (clause(nameAt(at), false)) {
        index = at;
        return;
      }
      expected += (at == 0 ? "expected one of " : ", ") + nameAt(at).str();
    }
    require(false, expected.c_str());
  }
  bool clause(llvm::StringRef keyword, bool /*isPresent*/) override {
    return isGood && succeeded(parser_.parseOptionalKeyword(keyword));
  }
  void list(size_t /*size*/, llvm::function_ref<void(size_t)> item) override {
    size_t at = 0;
    const auto next = [&] {
      item(at++);
      return mlir::success(isGood);
    };
    isGood = isGood && !parser_.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square, next);
  }
  void require(bool holds, const char* rule) override {
    if (isGood && !holds) parser_.emitError(parser_.getCurrentLocation(), rule);
    isGood &= holds;
  }

  bool isGood = true;

 private:
  mlir::AsmParser& parser_;
};

class Hashing final : public Syntax {
 public:
  void number(int64_t& value) override { mix(value); }
  void choice(int& index, Names /*nameAt*/) override { mix(index); }
  bool clause(llvm::StringRef /*keyword*/, bool isPresent) override { return isPresent; }
  void list(size_t size, llvm::function_ref<void(size_t)> item) override {
    for (size_t at = 0; at < size; ++at) item(at);
  }

  uint64_t hash = 0;

 private:
  void mix(uint64_t value) { hash = (std::rotl(hash, 5) ^ value) * 0x9E3779B97F4A7C15; }
};

template <class Enum>
void describeChoice(Syntax& syntax, Enum& value, Names nameAt) {
  int index = static_cast<int>(value);
  syntax.choice(index, nameAt);
  value = static_cast<Enum>(index);
}

template <class Enum>
void describeChoice(Syntax& syntax, Enum& value, std::initializer_list<const char*> names) {
  describeChoice(syntax, value, [&](int at) { return at < names.size() ? names.begin()[at] : ""; });
}

void describe(Syntax& syntax, int64_t& value) { syntax.number(value); }

void describe(Syntax& syntax, int& value) {
  int64_t wide = value;
  syntax.number(wide);
  syntax.require(std::in_range<int>(wide), "expected a 32-bit integer");
  value = static_cast<int>(wide);
}

void describe(Syntax& syntax, ir::Count& count) {
  describeChoice(syntax, count, {"fixed", "tokens", "sequences"});
}

void describe(Syntax& syntax, Level& level) {
  describeChoice(syntax, level, {"row", "outer", "inner"});
}

void describe(Syntax& syntax, Dim& dim);
void describe(Syntax& syntax, Symbol& symbol);
void describe(Syntax& syntax, Affine::Term& term);
void describe(Syntax& syntax, Loop& loop);
void describe(Syntax& syntax, KernelParameter& parameter);
void describe(Syntax& syntax, Instruction& instruction);
void describe(Syntax& syntax, RowLimit& limit);
using backend::describe;

template <class T>
void describe(Syntax& syntax, std::vector<T>& items) {
  syntax.list(items.size(), [&](size_t at) {
    if (at == items.size()) items.emplace_back();
    describe(syntax, items[at]);
  });
}

// Left out while it has the value that a new one starts with.
template <class T>
void field(Syntax& syntax, llvm::StringRef keyword, T& value, const T& usual = {}) {
  if (syntax.clause(keyword, value != usual)) describe(syntax, value);
}

void flag(Syntax& syntax, llvm::StringRef keyword, bool& value) {
  value = syntax.clause(keyword, value);
}

// 7 parts 2 axes [0]
void describe(Syntax& syntax, Dim& dim) {
  describe(syntax, dim.size);
  field<int64_t>(syntax, "parts", dim.parts, 1);
  field(syntax, "axes", dim.axes);
  field(syntax, "counting", dim.count);
  syntax.require(dim.size >= 0 && dim.parts >= 1, "expected a size from 0 and parts from 1");
}

void describe(Syntax& syntax, Symbol& symbol) {
  describeChoice(syntax, symbol.kind,
                 {"extent", "begin", "microbatch", "block_queries", "block_keys", "query_slot",
                  "key_slot", "query_row", "key_row", "first_query", "first_key"});
  if (symbol.kind != Symbol::Kind::Microbatch) describe(syntax, symbol.dim);
}

// loop 0 by 16
void describe(Syntax& syntax, Affine::Term& term) {
  describeChoice(syntax, term.atom.kind, {"loop", "value", "one"});
  if (term.atom.kind != Atom::Kind::One) describe(syntax, term.atom.id);
  field(syntax, "by", term.size);
}

// 0 to 16
void describe(Syntax& syntax, Loop& loop) {
  describe(syntax, loop.id);
  field(syntax, "to", loop.size);
}

// written f32 [8, 16] stored 128
void describe(Syntax& syntax, KernelParameter& parameter) {
  flag(syntax, "written", parameter.isWritten);
  flag(syntax, "fault", parameter.isFaultSlot);
  describe(syntax, parameter.type);
  describe(syntax, parameter.extents);
  field(syntax, "stored", parameter.storedCount);
}

// store f32 of [1] buffer 1 at [loop 0]
void describe(Syntax& syntax, Instruction& instruction) {
  describeChoice(syntax, instruction.opcode,
                 {"literal", "position", "clamp", "check_index", "load", "apply", "convert",
                  "reduce", "scan", "store", "column_sum"});
  describe(syntax, instruction.type);
  field(syntax, "function", instruction.function);
  field(syntax, "reduction", instruction.reduction);
  field(syntax, "of", instruction.arguments);
  field(syntax, "buffer", instruction.buffer, -1);
  field(syntax, "at", instruction.index);
  field(syntax, "below", instruction.bound);
  field(syntax, "bits", instruction.bits);
  flag(syntax, "wraps", instruction.wraps);
}

// 2 turns 16 slots 2 experts 4 all_experts 8
void describe(Syntax& syntax, RowLimit& limit) {
  describe(syntax, limit.table);
  field(syntax, "turns", limit.turns);
  field<int64_t>(syntax, "slots", limit.slots, 1);
  field<int64_t>(syntax, "experts", limit.experts, 1);
  field<int64_t>(syntax, "all_experts", limit.allExperts, 1);
  syntax.require(std::min({limit.slots, limit.experts, limit.allExperts}) >= 1,
                 "expected counts from 1");
}

}  // namespace

void describe(Syntax& syntax, DType& type) {
  describeChoice(syntax, type,
                 [](int at) { return at < kCountOf<DType> ? kNamesOf<DType>[at] : ""; });
}

void describe(Syntax& syntax, Reduction& reduction) {
  describeChoice(syntax, reduction, {"sum", "max", "min", "product"});
}

void describe(Syntax& syntax, Function& function) {
  describeChoice(syntax, function,
                 [](int at) { return ir::stringifyFunction(static_cast<Function>(at)); });
}

void describe(Syntax& syntax, ir::Convolved& tensor) {
  describeChoice(syntax, tensor, [](int at) { return stringifyConvolved(ir::Convolved(at)); });
}

void describe(Syntax& syntax, ir::Pooling& pooling) {
  describeChoice(syntax, pooling, [](int at) { return stringifyPooling(ir::Pooling(at)); });
}

void describe(Syntax& syntax, Stream& stream) {
  describeChoice(syntax, stream, {"main", "side", "urgent"});
}

// 16 times [extent 7 parts 2 axes [0]]
void describe(Syntax& syntax, Size& size) {
  describe(syntax, size.factor);
  field(syntax, "times", size.symbols);
}

void describe(Syntax& syntax, Strides& strides) { describe<Size>(syntax, strides); }

void describe(Syntax& syntax, Affine& index) { describe(syntax, index.terms); }

// int4 64 group 32
void describe(Syntax& syntax, NarrowRows& rows) {
  describeChoice(syntax, rows.format, {"none", "int8", "int4", "fp8", "mxfp4"});
  describe(syntax, rows.columns);
  field(syntax, "group", rows.group, rows.columns);
  syntax.require(rows.group > 0, "expected a group from 1");
}

// 7 outer 4 inner 16
void describe(Syntax& syntax, Cut& cut) {
  describe(syntax, cut.dim);
  field(syntax, "outer", cut.outer);
  field(syntax, "inner", cut.inner);
}

void describe(Syntax& syntax, Kernel& kernel) {
  describe(syntax, kernel.parameters);
  field(syntax, "parts", kernel.parts, Kernel().parts);
  field(syntax, "rows", kernel.rows);
  field(syntax, "columns", kernel.columns);
  field(syntax, "body", kernel.body);
  field(syntax, "levels", kernel.levels);
  field(syntax, "limit", kernel.limit);
  syntax.require(!kernel.parameters.empty(), "a kernel needs a parameter");
}

void printBy(mlir::AsmPrinter& printer, Description description) {
  Printing printing(printer);
  description(printing);
}

mlir::ParseResult parseBy(mlir::AsmParser& parser, Description description) {
  Parsing parsing(parser);
  description(parsing);
  return mlir::success(parsing.isGood);
}

llvm::hash_code hashBy(Description description) {
  Hashing hashing;
  description(hashing);
  return llvm::hash_value(hashing.hash);
}

}  // namespace partita::backend
