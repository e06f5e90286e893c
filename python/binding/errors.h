#pragma once

// What the package's modules share.

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string_view>

namespace partita::python {

// A message may quote a path that is not UTF-8.
inline nanobind::object textOf(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  return nanobind::steal(
      PyUnicode_DecodeUTF8(std::to_address(text.begin()), size, "backslashreplace"));
}

// Partita's errors and the file system's are both runtime errors, and become partita.Error.
inline void raiseErrorsAsPartitas() {
  // A program that is still open when the interpreter exits is no leak.
  nanobind::set_leak_warnings(false);
  nanobind::object error = nanobind::module_::import_("partita._errors").attr("Error");
  nanobind::register_exception_translator(
      [](const std::exception_ptr& thrown, void* errorType) {
        try {
          std::rethrow_exception(thrown);
        } catch (const std::runtime_error& error) {
          PyErr_SetObject(static_cast<PyObject*>(errorType), textOf(error.what()).ptr());
        }
      },
      error.release().ptr());
}

}  // namespace partita::python
