#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/binding/compiler/bindings.h"
#include "strategy/options/words.h"

namespace nb = nanobind;

namespace partita::python {

void bindOptions(nb::module_& module) {
  nb::class_<Option>(module, "Option")
      .def_ro("flag", &Option::flag)
      .def_ro("help", &Option::help)
      .def_prop_ro("name", &Option::apiName)
      .def_prop_ro("placeholder", [](const Option& option) { return option.field.placeholder; })
      .def_prop_ro("is_toggle",
                   [](const Option& option) { return option.field.kind == ValueKind::Toggle; })
      .def_prop_ro("is_repeatable", [](const Option& option) { return option.field.isRepeatable; })
      .def("takes", &isValueOf)
      .def("spell", [](const Option& option, const std::vector<std::string>& values) {
        OptionWords words;
        setOption(words, option, values);
        return words[option.flag];
      });
  module.def("options", [] { return optionTable(); });
}

}  // namespace partita::python
