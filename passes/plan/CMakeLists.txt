partita_library(partita_plan GLOB *.cc */*.cc
  LINK partita_pass_support partita_strategy partita_formats partita_autodiff
       partita_partition partita_backend)
partita_uses_mlir(partita_plan passes/plan/constraints/decisions.h passes/plan/facts/trial_step.h
                  passes/plan/plan_graph.h)
