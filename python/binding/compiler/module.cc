#include <stdexcept>

#include "python/binding/compiler/bindings.h"

namespace nb = nanobind;

namespace {

// Partita's errors and the file system's are both runtime errors.
void raiseAsError(const std::exception_ptr& thrown, void* errorType) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::runtime_error& error) {
    const std::string_view text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(errorType), message.ptr());
  }
}

}  // namespace

NB_MODULE(compiler, module) {
  // A program that is still open when the interpreter exits is no leak.
  nb::set_leak_warnings(false);
  nb::object error = nb::module_::import_("partita._errors").attr("Error");
  nb::register_exception_translator(raiseAsError, error.release().ptr());
  partita::python::bindOptions(module);
  partita::python::bindPlan(module);
  partita::python::bindJob(module);
}
