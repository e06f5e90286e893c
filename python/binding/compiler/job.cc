#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/support/enum_values.h"
#include "base/support/error.h"
#include "compiler/driver/job_commands.h"
#include "compiler/driver/process.h"
#include "compiler/verify/interpret_plan.h"
#include "python/binding/compiler/bindings.h"

namespace nb = nanobind;

namespace partita::python {
namespace {

using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

std::optional<DType> findType(const std::string& torchName) {
  for (const DType type : kValuesOf<DType>) {
    if (factsOf(type).torchName == torchName) return type;
  }
  return std::nullopt;
}

void makeTensor(HeldTensor* tensor, std::vector<std::string> names, const std::string& torchType,
                Shape shape, bool isTrained, const std::optional<Bytes>& bytes) {
  const std::optional<DType> type = findType(torchType);
  if (!type) refuse("there is no element type ", torchType);
  if (bytes && std::cmp_not_equal(bytes->size(), elementCount(shape) * byteWidth(*type))) {
    fail("a tensor's bytes do not fill its shape");
  }
  new (tensor) HeldTensor{std::move(names), *type, std::move(shape), isTrained};
  if (!bytes) return;
  tensor->bytes.emplace(reinterpret_cast<const char*>(bytes->data()), bytes->size());
  tensor->owner = std::make_shared<Bytes>(*bytes);
}

void makeSource(ModelSource* source, std::string name, std::string json,
                std::vector<HeldTensor> tensors) {
  new (source) ModelSource(std::make_shared<const HeldProgram>(
      HeldProgram{std::move(name), std::move(json), std::move(tensors)}));
}

void makeJob(Job* job, const ModelSource& source, const OptionWords& words, bool builds,
             const Notes& note) {
  // A long search reports every few seconds, which is when it can be stopped.
  const auto noteOrStop = [note](const std::string& line) {
    throwIfStopped();
    note(line);
  };
  new (job) Job(source, words, builds ? Purpose::Building : Purpose::Planning, noteOrStop);
}

const TorchImport& torchImportOf(const Job& job) {
  static const TorchImport kNone;
  const std::optional<TorchImport>& found = job.source().imported().torch;
  return found ? *found : kNone;
}

std::vector<ImportedPort> tensorsAmong(std::vector<ImportedPort> ports) {
  std::erase_if(ports,
                [](const ImportedPort& port) { return port.kind == ImportedPort::Kind::Constant; });
  return ports;
}

// Each result is whether it is real, its shape, and its doubles or 64-bit integers.
nb::dict interpret(const Job& job, const std::vector<HeldTensor>& inputs) {
  ir::NamedTensors tensors;
  {
    const nb::gil_scoped_release released;
    for (const HeldTensor& input : inputs) {
      if (!input.bytes) refuse("the input ", input.names.at(0), " has no values");
      tensors[input.names.at(0)] = ir::decodeTensor(input.type, input.shape, *input.bytes);
    }
    tensors = interpretPlan(job, std::move(tensors));
  }
  nb::dict results;
  for (const auto& [name, tensor] : tensors) {
    const nb::bytearray values(tensor.values.data(), tensor.values.size() * sizeof(ir::Scalar));
    results[name.c_str()] = nb::make_tuple(isFloat(tensor.type), tensor.shape, values);
  }
  return results;
}

void bindImport(nb::module_& module) {
  module.def("translates", [](const std::string& op) { return translatesTorchOp(op); });
  module.def("has_type", [](const std::string& name) { return findType(name).has_value(); });
  nb::class_<HeldTensor>(module, "Tensor")
      .def("__init__", &makeTensor, nb::arg("names"), nb::arg("dtype"), nb::arg("shape"),
           nb::arg("is_trained"), nb::arg("data").none());
  nb::class_<ModelSource>(module, "Source")
      .def(nb::init<std::filesystem::path>())
      .def("__init__", &makeSource);
  nb::class_<ImportedPort>(module, "Port")
      .def_ro("name", &ImportedPort::name)
      .def_ro("shape", &ImportedPort::shape)
      .def_prop_ro("dtype", [](const ImportedPort& port) { return factsOf(port.type).torchName; })
      .def_prop_ro("is_empty",
                   [](const ImportedPort& port) { return port.kind == ImportedPort::Kind::Empty; });
  nb::class_<ImportedTensor>(module, "Weight")
      .def_ro("names", &ImportedTensor::names)
      .def_prop_ro("is_constant", [](const ImportedTensor& tensor) {
        return tensor.use == ImportedTensor::Use::Constant;
      });
}

}  // namespace

void bindJob(nb::module_& module) {
  bindImport(module);
  nb::class_<Job>(module, "Job")
      .def("__init__", &makeJob, WithoutGil())
      .def_prop_ro("devices", [](const Job& job) { return job.options().devices.value_or(1); })
      .def_prop_ro("target", [](const Job& job) { return nameOf(job.hardware().target); })
      .def_prop_ro("generates", [](const Job& job) { return job.options().generate; })
      .def_prop_ro("inputs", [](const Job& job) { return tensorsAmong(torchImportOf(job).inputs); })
      .def_prop_ro("outputs",
                   [](const Job& job) { return tensorsAmong(torchImportOf(job).outputs); })
      .def_prop_ro("weights", [](const Job& job) { return torchImportOf(job).tensors; })
      .def(
          "plan", [](const Job& job) { return planJob(job, /*compareWithBf16=*/true); },
          WithoutGil())
      .def(
          "compile",
          [](const Job& job, const std::filesystem::path& folder,
             const std::filesystem::path& scratch) {
            compileJob(job, folder, /*build=*/true, scratch);
          },
          WithoutGil())
      .def("interpret", &interpret);
}

}  // namespace partita::python
