#include "backend/emit/expression.h"

#include <charconv>

#include "backend/emit/spelling.h"
#include "base/support/error.h"

namespace partita::backend {
namespace {

// Patterns in which $0, $1 and $2 are the arguments. Without one for integers, the first serves.
struct Spelling {
  const char* plain;
  const char* onIntegers = nullptr;
};

Spelling spellingOf(Function function) {
  // clang-format off
  switch (function) {
    case Function::Copy:
    case Function::Cast:      return {"$0"};
    case Function::Neg:       return {"-$0", "negated($0)"};
    case Function::Abs:       return {"fabsf($0)", "$0 < 0 ? negated($0) : $0"};
    case Function::Sign:      return {"$0 > 0 ? 1 : $0 < 0 ? -1 : $0"};
    case Function::Relu:      return {"$0 < 0 ? 0 : $0"};
    case Function::Not:       return {"!$0", "~$0"};
    case Function::Binade:    return {"binade($0)"};
    case Function::Exp:       return {"fastExp($0)"};
    case Function::Expm1:     return {"fastExpm1($0)"};
    case Function::Log:       return {"fastLog($0)"};
    case Function::Log1p:     return {"fastLog1p($0)"};
    case Function::Log2:      return {"log2f($0)"};
    case Function::Log10:     return {"log10f($0)"};
    case Function::Sqrt:      return {"sqrtf($0)"};
    case Function::Rsqrt:     return {"inverseRoot($0)"};
    case Function::Sin:       return {"sinf($0)"};
    case Function::Cos:       return {"cosf($0)"};
    case Function::Tan:       return {"tanf($0)"};
    case Function::Asin:      return {"asinf($0)"};
    case Function::Acos:      return {"acosf($0)"};
    case Function::Atan:      return {"atanf($0)"};
    case Function::Sinh:      return {"sinhf($0)"};
    case Function::Cosh:      return {"coshf($0)"};
    case Function::Tanh:      return {"fastTanh($0)"};
    case Function::Asinh:     return {"asinhf($0)"};
    case Function::Acosh:     return {"acoshf($0)"};
    case Function::Atanh:     return {"atanhf($0)"};
    case Function::Erf:       return {"fastErf($0)"};
    case Function::Erfc:      return {"erfcf($0)"};
    case Function::LogGamma:  return {"logGamma($0)"};
    case Function::Floor:     return {"floorf($0)"};
    case Function::Ceil:      return {"ceilf($0)"};
    case Function::Round:     return {"rintf($0)"};
    case Function::Sigmoid:   return {"sigmoid($0)"};
    case Function::Silu:      return {"$0 * sigmoid($0)"};
    case Function::Softplus:  return {"softplus($0)"};
    case Function::Gelu:      return {"gelu($0)"};
    case Function::GeluTanh:  return {"geluTanh($0)"};
    case Function::IsNan:     return {"$0 != $0"};
    case Function::IsInf:     return {"fabsf($0) == INFINITY"};
    case Function::Add:       return {"$0 + $1", "Sum{}($0, $1)"};
    case Function::Sub:       return {"$0 - $1", "Sum{}($0, negated($1))"};
    case Function::Mul:       return {"$0 * $1", "Product{}($0, $1)"};
    case Function::Rescale:   return {"$0 * $1"};
    case Function::Div:       return {"$0 / $1", "divide($0, $1)"};
    case Function::Pow:       return {"powf($0, $1)", "power($0, $1)"};
    case Function::Atan2:     return {"atan2f($0, $1)"};
    case Function::CopySign:  return {"copysignf($0, $1)"};
    case Function::Max:       return {"maximum($0, $1)"};
    case Function::Min:       return {"minimum($0, $1)"};
    case Function::Mod:       return {"modulo($0, $1)"};
    case Function::Rem:       return {"fmodf($0, $1)", "kernels::remainder($0, $1)"};
    case Function::And:       return {"$0 & $1"};
    case Function::Or:        return {"$0 | $1"};
    case Function::Xor:       return {"$0 ^ $1"};
    case Function::Hash:      return {"hashed($0, $1)"};
    case Function::Equal:     return {"$0 == $1"};
    case Function::NotEqual:  return {"$0 != $1"};
    case Function::Less:      return {"$0 < $1"};
    case Function::LessEqual: return {"$0 <= $1"};
    case Function::Select:    return {"$0 ? $1 : $2"};
  }
  // clang-format on
  llvm_unreachable("every function has a spelling");
}

std::string floatText(float value) {
  if (std::isnan(value)) return "NAN";
  if (std::signbit(value)) return "(-" + floatText(-value) + ")";
  if (std::isinf(value)) return "INFINITY";
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), value).ptr);
  return text + (text.find_first_of(".e") == std::string::npos ? ".0F" : "F");
}

}  // namespace

std::string literalText(DType type, ir::Scalar value) {
  if (isFloat(type)) return floatText(static_cast<float>(value.real));
  if (type == DType::Bool) return value.integer != 0 ? "true" : "false";
  if (value.integer == INT64_MIN) return "INT64_MIN";
  return concat(registerType(type), "{", value.integer, "}");
}

std::string functionText(Function function, DType type, const std::vector<std::string>& arguments) {
  const Spelling spelling = spellingOf(function);
  const bool isInteger = type == DType::I32 || type == DType::I64;
  std::string text;
  for (const char* at = isInteger && spelling.onIntegers ? spelling.onIntegers : spelling.plain;
       *at; ++at) {
    if (*at == '$') {
      text += arguments[*++at - '0'];
    } else {
      text += *at;
    }
  }
  return text;
}

std::string conversionText(DType from, DType to, const std::string& value) {
  if (to == DType::Bool) return value + " != 0";
  if (isFloat(from) && !isFloat(to)) return concat("toInteger<", storageType(to), ">(", value, ")");
  if (!isFloat(to) || to == DType::F32) return concat(storageType(to), "(", value, ")");
  return concat("float(", storageType(to), "(", isFloat(from) ? value : "float(" + value + ")",
                "))");
}

std::string affineText(const Affine& index,
                       const std::function<std::string(const Atom&)>& atomText) {
  std::vector<Affine::Term> terms = index.terms;
  std::ranges::sort(terms, {},
                    [](const Affine::Term& term) { return std::pair(term.size.factor < 0, term); });
  std::string text;
  for (const auto& [atom, size] : terms) {
    const bool isNegative = size.factor < 0;
    text += text.empty() ? (isNegative ? "-" : "") : (isNegative ? " - " : " + ");
    const std::string name = atomText ? atomText(atom) : "";
    const Size magnitude = isNegative ? size * -1 : size;
    text += name.empty()     ? sizeText(magnitude)
            : magnitude == 1 ? name
                             : name + " * " + sizeText(magnitude);
  }
  return text.empty() ? "0" : text;
}

}  // namespace partita::backend
