#include "python/binding/compiler/bindings.h"
#include "python/binding/errors.h"

NB_MODULE(compiler, module) {
  partita::python::raiseErrorsAsPartitas();
  partita::python::bindOptions(module);
  partita::python::bindPlan(module);
  partita::python::bindJob(module);
}
