#include "backend/step/dialect.h"

#include "llvm/ADT/TypeSwitch.h"
#include "mlir/IR/DialectImplementation.h"

#include "backend/step/syntax.h"

// clang-format off
#include "backend/step/dialect.cc.inc"
#include "backend/step/enums.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "backend/step/attributes.cc.inc"
#define GET_TYPEDEF_CLASSES
#include "backend/step/types.cc.inc"
#include "backend/step/interfaces.cc.inc"
#define GET_OP_CLASSES
#include "backend/step/ops.cc.inc"
// clang-format on

namespace partita::backend::step {
namespace {

// Each kernel is printed once, above the program.
struct KernelAliases : mlir::OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(mlir::Attribute attribute, llvm::raw_ostream& out) const override {
    if (!llvm::isa<KernelAttr>(attribute)) return AliasResult::NoAlias;
    out << "kernel";
    return AliasResult::FinalAlias;
  }
};

}  // namespace

void StepDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "backend/step/ops.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "backend/step/attributes.cc.inc"  // NOLINT(readability-duplicate-include)
      >();
  addTypes<BufferType>();
  addInterfaces<KernelAliases>();
}

}  // namespace partita::backend::step
