partita_library(partita_solver GLOB solver/*.cc LINK partita_base)
partita_library(partita_strategy GLOB plan/*.cc options/*.cc cost/*.cc
  LINK partita_solver absl::status absl::statusor absl::strings)
foreach(library partita_solver partita_strategy)
  # Fused multiply-adds round differently, and a plan must be the same on any machine.
  target_compile_options(${library} PRIVATE -ffp-contract=off)
endforeach()
# The search spends its time in the solver's loops, which need vectorising.
target_compile_options(partita_solver PRIVATE -O2)
partita_precompile(partita_solver)

add_subdirectory(formats)
