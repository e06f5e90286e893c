// The folder's CMakeLists.txt builds the step twice, under these two names, so that one program
// runs on any x86-64 processor. This file includes nothing, since every compile builds it.

namespace partita::runtime {

class Step;

void runWideStep(Step& step);
void runBaselineStep(Step& step);

void runStep(Step& step) {
  // No processor has these and lacks the rest of x86-64-v3.
  const bool isWide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  isWide ? runWideStep(step) : runBaselineStep(step);
}

}  // namespace partita::runtime
