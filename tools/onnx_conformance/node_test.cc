#include "tools/onnx_conformance/node_test.h"

#include <cstring>

#include "onnx/onnx_pb.h"

#include "base/support/error.h"
#include "base/support/text.h"
#include "compiler/import/onnx/format/model.h"

namespace partita::conformance {
namespace {

namespace fs = std::filesystem;

template <class Proto>
Proto read(const fs::path& file) {
  Proto proto;
  if (!proto.ParseFromString(readFile(file))) fail(printable(file.string()), ": is damaged");
  return proto;
}

onnx::TensorProto tensorOf(const fs::path& test, const char* kind, int index,
                           const std::string& name) {
  auto tensor = read<onnx::TensorProto>(test / "test_data_set_0" / concat(kind, "_", index, ".pb"));
  tensor.set_name(name);
  return tensor;
}

HostTensor decoded(const onnx::TensorProto& proto) {
  HostTensor tensor{proto.name(),
                    onnx_import::elementTypeOf(proto.data_type()),
                    {proto.dims().begin(), proto.dims().end()}};
  const auto append = [&](const void* bytes, size_t count) {
    const auto* first = static_cast<const std::byte*>(bytes);
    tensor.bytes.insert(tensor.bytes.end(), first, first + count);
  };
  append(proto.raw_data().data(), proto.raw_data().size());
  // A narrow value is the low bytes of a wider one.
  const auto appendAll = [&](const auto& values) {
    for (const auto value : values)
      append(&value, std::min<size_t>(sizeof(value), byteWidth(tensor.type)));
  };
  appendAll(proto.float_data());
  appendAll(proto.double_data());
  appendAll(proto.int32_data());
  appendAll(proto.int64_data());
  appendAll(proto.uint64_data());
  if (std::ssize(tensor.bytes) != elementCount(tensor.shape) * byteWidth(tensor.type)) {
    fail("the test's ", printable(tensor.name), " does not fill its shape");
  }
  return tensor;
}

template <class Ports>
std::vector<HostTensor> tensorsOf(const fs::path& test, const char* kind, const Ports& ports) {
  std::vector<HostTensor> tensors;
  tensors.reserve(ports.size());
  for (int index = 0; index < ports.size(); ++index) {
    tensors.push_back(decoded(tensorOf(test, kind, index, ports[index].name())));
  }
  return tensors;
}

}  // namespace

std::string modelWithConstants(const fs::path& test, const std::set<std::string>& inputs) {
  auto model = read<onnx::ModelProto>(test / "model.onnx");
  onnx::GraphProto& graph = *model.mutable_graph();
  for (int index = 0; index < graph.input_size(); ++index) {
    const std::string& name = graph.input(index).name();
    if (inputs.contains(name)) *graph.add_initializer() = tensorOf(test, "input", index, name);
  }
  return model.SerializeAsString();
}

std::vector<HostTensor> inputsOf(const fs::path& test) {
  return tensorsOf(test, "input", read<onnx::ModelProto>(test / "model.onnx").graph().input());
}

std::vector<HostTensor> outputsOf(const fs::path& test) {
  return tensorsOf(test, "output", read<onnx::ModelProto>(test / "model.onnx").graph().output());
}

}  // namespace partita::conformance
