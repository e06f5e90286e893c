#pragma once

// A value with an entry for every expert and token is routed if only the chosen pairs matter: the
// others are 0, or nothing reads them. A rank stores it as rows (base/program/routing.h). A reader
// that needs it otherwise, such as most changes of layout, gets it spread out first.

#include "base/program/routing.h"
#include "ir/dialect/dialect.h"

namespace partita::ir {

// The factors of a dispatch, a combine or a grouped dot.
struct RoutingFactors {
  Factors experts;        // Ascending.
  Factors tokens, slots;  // As they lie in the choices.

  bool areIn(const Factors& tensor) const;  // Whether it has all the experts' and tokens'.
  // `sizes` has one for each factor: the op's whole sizes, or a rank's.
  Routing routingAt(const Shape& sizes) const;
};

RoutingFactors routingFactorsOf(RoutingOp op);

// Ops with equal ones work on the same pairs.
struct Choices {
  mlir::Value origin;  // Where they were made, before any copy, reshard or message.
  Factors tokens;      // Their dimensions that the op takes for the tokens.

  bool operator==(const Choices&) const = default;
};

Choices choicesOf(RoutingOp op);

struct RoutedValue {
  Choices choices;
  Factors experts, tokens;  // The value's dimensions, in the order of the factors.
  int64_t slots = 1;

  bool operator==(const RoutedValue&) const = default;
  // Of a slice of the value with this shape.
  Routing routingAt(const Shape& shape) const;
  int64_t widthAt(const Shape& shape) const;  // The elements of a row.
  // What a rank keeps room for.
  int64_t mostElementsAt(const Shape& shape) const {
    return routingAt(shape).mostRows() * widthAt(shape);
  }
};

// How the op sees a tensor of its own that has these factors, if they include a pair's.
std::optional<RoutedValue> routedAs(RoutingOp op, const Factors& tensor);

// For a graph in any phase.
class RoutedValues {
 public:
  explicit RoutedValues(mlir::ModuleOp graph);

  const RoutedValue* of(mlir::Value value) const;  // Or null.

 private:
  llvm::DenseMap<mlir::Value, RoutedValue> routed_;
};

}  // namespace partita::ir
