#pragma once

#include <map>
#include <ostream>

#include "compiler/driver/compiler.h"

namespace partita::cli {

// Whether it fits, its layout, time, rate and memory; then its flags, and what others would take.
void printSummary(std::ostream& out, const PlanReport& report);
// Its ops, parameters, inputs, outputs, stages and collectives.
void printTables(std::ostream& out, const Plan& plan, bool allLayers);
void printJson(std::ostream& out, const Plan& plan);
void printCompilation(std::ostream& out, const Compilation& compilation,
                      const std::filesystem::path& folder, bool isBuilt);
void printVerification(std::ostream& out, const Verification& verification);
void printRequirements(std::ostream& out, const std::vector<Requirement>& requirements);

// "1 device", "4 devices".
std::string counted(int64_t count, const std::string& noun);
// "name=((2,1),(1,1))", as --shard takes it.
std::string asPin(const std::string& name, const Tuples& tuples);
// What a plan with experts assumes of its routing.
std::string describeLoad(const Plan& plan);
// "--pipeline 2 --microbatches 8".
std::string pipelineFlags(const Plan& plan);
// None unless it trains in a pipeline.
std::optional<ScheduleKind> scheduleKindOf(const Plan& plan);
// "--pipeline-schedule 1f1b --context-attention ring", as far as the plan has such choices.
std::string techniqueFlags(const Plan& plan);
// "(2,1)".
std::string asCounts(const Shape& counts);

// By name: the layer of all the ops whose `names` list it, if they have the same.
std::map<std::string, std::optional<int64_t>> layersOfReaders(
    const Plan& plan, std::vector<std::string> PlannedOp::* names);

}  // namespace partita::cli
