#pragma once

#include "ir/builder/term_builder.h"

namespace partita::ir {

// A term in f32 whose operators build ops, so that formulas read as formulas. C++ leaves the order
// of an operator's arguments open, so the order of the ops may differ between compilers.
class Real {
 public:
  Real(TermBuilder& builder, const Term& term)
      : builder_(&builder), term_(builder.cast(term, DType::F32)) {}

  operator const Term&() const { return term_; }
  Real constant(double value) const { return {*builder_, builder_->real(value)}; }
  Real apply(Function function) const { return {*builder_, builder_->apply(function, {term_})}; }
  Real apply(Function function, const Real& other) const {
    return {*builder_, builder_->apply(function, {term_, other.term_})};
  }
  Real sum(const Factors& over) const {
    return {*builder_, builder_->reduce(Combiner::Sum, term_, over)};
  }

  // Booleans.
  Term equals(const Real& other) const { return builder_->apply(Function::Equal, {term_, other}); }
  Term isBelow(const Real& other) const { return builder_->apply(Function::Less, {term_, other}); }
  // This where the condition holds, and `other` elsewhere.
  Real where(const Term& condition, const Real& other) const {
    return {*builder_, builder_->apply(Function::Select, {condition, term_, other})};
  }
  Real where(const Term& condition) const { return where(condition, constant(0)); }

  friend Real operator-(const Real& a) { return a.apply(Function::Neg); }
  friend Real operator+(const Real& a, const Real& b) { return a.apply(Function::Add, b); }
  friend Real operator-(const Real& a, const Real& b) { return a.apply(Function::Sub, b); }
  friend Real operator*(const Real& a, const Real& b) { return a.apply(Function::Mul, b); }
  friend Real operator/(const Real& a, const Real& b) { return a.apply(Function::Div, b); }
  friend Real operator+(const Real& a, double b) { return a + a.constant(b); }
  friend Real operator-(double a, const Real& b) { return b.constant(a) - b; }
  friend Real operator*(const Real& a, double b) { return a * a.constant(b); }
  friend Real operator/(double a, const Real& b) { return b.constant(a) / b; }

 private:
  TermBuilder* builder_;
  Term term_;
};

}  // namespace partita::ir
