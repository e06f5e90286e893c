#include "tests/support/graphs.h"

#include <cmath>

#include "base/tensors/tensor_file.h"
#include "ir/dialect/annotations.h"

namespace partita::testing {

std::filesystem::path casePath(const std::string& name) {
  return std::filesystem::path(PARTITA_CASES) / name;
}

ir::NamedTensors readNamedTensors(const std::filesystem::path& file) {
  ir::NamedTensors tensors;
  for (const HostTensor& tensor : readTensors(file)) {
    tensors[tensor.name] =
        ir::decodeTensor(tensor.type, tensor.shape,
                         {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()});
  }
  return tensors;
}

ir::Tensor randomTensor(DType type, const Shape& shape, std::mt19937& random, int64_t limit) {
  ir::Tensor tensor = ir::Tensor::zeros(type, shape);
  for (int64_t at = 0; at < tensor.size(); ++at) {
    if (isFloat(type)) {
      tensor.setReal(at, static_cast<double>(random() % 4001) / 1000 - 2);
    } else {
      tensor.setInteger(at, random() % (type == DType::Bool ? 2 : limit));
    }
  }
  return tensor;
}

::testing::AssertionResult areClose(const ir::NamedTensors& have, const ir::NamedTensors& want,
                                    double tolerance, const ir::Tensor* mask) {
  for (const auto& [name, expected] : want) {
    if (!have.contains(name)) return ::testing::AssertionFailure() << "no tensor " << name;
    const ir::Tensor& got = have.at(name);
    if (got.shape != expected.shape) {
      return ::testing::AssertionFailure() << name << " has shape " << toString(got.shape)
                                           << ", not " << toString(expected.shape);
    }
    double largest = 0;
    for (double value : expected.reals()) {
      if (std::isfinite(value)) largest = std::max(largest, std::fabs(value));
    }
    const bool isMasked = mask != nullptr && got.shape.size() == 3 &&
                          Shape{got.shape[0], got.shape[1]} == mask->shape;
    for (int64_t at = 0; at < got.size(); ++at) {
      const double a = got.real(at);
      const double b = expected.real(at);
      bool isRight = got.integer(at) == expected.integer(at);
      if (isMasked && mask->integer(at / got.shape[2]) == 0) {
        isRight = std::isfinite(a);
      } else if (isFloat(expected.type)) {
        isRight =
            a == b || (std::isnan(a) && std::isnan(b)) || std::fabs(a - b) <= tolerance * largest;
      }
      if (!isRight) {
        return ::testing::AssertionFailure() << name << "[" << at << "] is " << a << ", not " << b;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult matchesCase(const ir::NamedTensors& have, const std::string& name,
                                       double tolerance) {
  const ir::NamedTensors inputs = readNamedTensors(casePath(name) / "inputs.safetensors");
  const auto mask = inputs.find("attention_mask");
  return areClose(have, readNamedTensors(casePath(name) / "expected.safetensors"), tolerance,
                  mask == inputs.end() ? nullptr : &mask->second);
}

int countOps(mlir::ModuleOp graph, const std::string& kind) {
  return llvm::count_if(ir::bodyOf(graph),
                        [&](mlir::Operation& op) { return ir::kindOf(&op) == kind; });
}

}  // namespace partita::testing
