// The text of a layout: <[7 {0}, 16], sum {1}>.

#include "mlir/IR/DialectImplementation.h"

#include "ir/dialect/types.h"

namespace partita::ir {
namespace {

mlir::ParseResult parseAxes(mlir::AsmParser& parser, Axes& axes) {
  return parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::OptionalBraces,
                                        [&] { return parser.parseInteger(axes.emplace_back()); });
}

void printAxes(mlir::AsmPrinter& printer, const Axes& axes) {
  if (axes.empty()) return;
  printer << " {";
  llvm::interleaveComma(axes, printer);
  printer << "}";
}

}  // namespace

mlir::Attribute LayoutAttr::parse(mlir::AsmParser& parser, mlir::Type /*type*/) {
  Shape shape;
  Layout layout;
  const auto parseDim = [&]() -> mlir::ParseResult {
    return mlir::failure(parser.parseInteger(shape.emplace_back()) ||
                         parseAxes(parser, layout.dims.emplace_back()));
  };
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(mlir::AsmParser::Delimiter::Square, parseDim)) {
    return {};
  }
  if (succeeded(parser.parseOptionalComma())) {
    llvm::StringRef keyword;
    if (parser.parseKeyword(&keyword) || parseAxes(parser, layout.partial)) return {};
    const std::optional<Combiner> combiner = symbolizeCombiner(keyword);
    if (!combiner) {
      parser.emitError(parser.getNameLoc(), "expected sum, max, min or product, not ") << keyword;
      return {};
    }
    layout.reduction = static_cast<Reduction>(*combiner);
  }
  if (parser.parseGreater()) return {};
  return toAttribute(parser.getContext(), shape, layout);
}

void LayoutAttr::print(mlir::AsmPrinter& printer) const {
  const Layout layout = toLayout(*this);
  printer << "<[";
  for (size_t dim = 0; dim < layout.dims.size(); ++dim) {
    printer << (dim ? ", " : "") << getGlobalShape()[dim];
    printAxes(printer, layout.dims[dim]);
  }
  printer << "]";
  if (!layout.partial.empty()) {
    printer << ", " << stringifyCombiner(static_cast<Combiner>(layout.reduction));
    printAxes(printer, layout.partial);
  }
  printer << ">";
}

}  // namespace partita::ir
