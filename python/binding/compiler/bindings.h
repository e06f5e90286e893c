#pragma once

// The parts of partita._native.compiler, whose types compiler.pyi gives.

#include <nanobind/nanobind.h>

namespace partita::python {

void bindOptions(nanobind::module_& module);
void bindPlan(nanobind::module_& module);
void bindJob(nanobind::module_& module);

}  // namespace partita::python
