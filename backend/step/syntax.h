#pragma once

// The text of the plain values that the dialect's attributes hold. One description of each serves
// printing, parsing and hashing, so the three cannot disagree.

#include "backend/backend.h"
#include "backend/kernels/kernel.h"

namespace partita::backend {

// A parser changes what it is shown; the others only look.
class Syntax {
 public:
  virtual ~Syntax() = default;

  virtual void number(int64_t& value) = 0;
  // The name after the last is empty.
  virtual void choice(int& index, llvm::function_ref<llvm::StringRef(int)> nameAt) = 0;
  // An optional keyword. Returns whether it is there.
  virtual bool clause(llvm::StringRef keyword, bool isPresent) = 0;
  virtual void list(size_t size, llvm::function_ref<void(size_t)> item) = 0;
  // Only a parser refuses.
  virtual void require(bool /*holds*/, const char* /*rule*/) {}
};

void describe(Syntax& syntax, DType& type);
void describe(Syntax& syntax, Reduction& reduction);
void describe(Syntax& syntax, Function& function);
void describe(Syntax& syntax, ir::Convolved& tensor);
void describe(Syntax& syntax, ir::Pooling& pooling);
void describe(Syntax& syntax, Stream& stream);
void describe(Syntax& syntax, Size& size);
void describe(Syntax& syntax, Strides& strides);
void describe(Syntax& syntax, Affine& index);
void describe(Syntax& syntax, Cut& cut);
void describe(Syntax& syntax, NarrowRows& rows);
void describe(Syntax& syntax, Kernel& kernel);

using Description = llvm::function_ref<void(Syntax&)>;
void printBy(mlir::AsmPrinter& printer, Description description);
mlir::ParseResult parseBy(mlir::AsmParser& parser, Description description);
llvm::hash_code hashBy(Description description);

template <class T>
void printPlain(mlir::AsmPrinter& printer, T value) {
  printBy(printer, [&](Syntax& syntax) { describe(syntax, value); });
}

template <class T>
mlir::ParseResult parsePlain(mlir::AsmParser& parser, T& value) {
  return parseBy(parser, [&](Syntax& syntax) { describe(syntax, value); });
}

template <class T>
  requires llvm::is_one_of<T, Size, Strides, Affine, Cut, Kernel>::value
llvm::hash_code hash_value(const T& value) {
  return hashBy([&](Syntax& syntax) { describe(syntax, const_cast<T&>(value)); });
}

}  // namespace partita::backend

namespace partita {

inline llvm::hash_code hash_value(const NarrowRows& rows) {
  return llvm::hash_combine(rows.format, rows.columns, rows.group);
}

}  // namespace partita
