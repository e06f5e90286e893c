#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <sstream>

#include "python/binding/compiler/bindings.h"
#include "strategy/formats/checkpoint.h"
#include "strategy/formats/strategy_file.h"
#include "tools/partita/print.h"
#include "tools/partita/strategy/report/report.h"

namespace nb = nanobind;

namespace partita::python {
namespace {

std::string summaryOf(const PlanReport& report) {
  std::ostringstream text;
  cli::printSummary(text, report);
  return text.str();
}

std::string jsonOf(const PlanReport& report) {
  std::ostringstream text;
  cli::printJson(text, report.plan);
  return text.str();
}

}  // namespace

void bindPlan(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<PlanReport>(module, "Plan")
      .def_static("read", [](const Path& path) { return PlanReport{readStrategyFile(path).plan}; })
      .def("summary", &summaryOf)
      .def("json", &jsonOf)
      .def("report", [](const PlanReport& report,
                        const std::string& title) { return renderReport(report.plan, title); })
      .def("save", [](const PlanReport& report, const Path& path) {
        saveStrategyCheckpoint(report.plan, path);
      });
}

}  // namespace partita::python
