// RUN: partita-opt %s --step-assign-modes --split-input-file --verify-diagnostics | FileCheck %s

step.program mesh [1] trains {
  step.stage {
    %w = step.buffer weight "w" <f32> bytes 16
    %logits = step.buffer temporary "logits" <f32> bytes 16
    %loss = step.buffer temporary "loss" <f32> bytes 16
    %correct = step.buffer temporary "correct" <f32> bytes 16
    %gradient = step.buffer temporary "gradient" <f32> bytes 16
    // CHECK:      step.copy "logits" %
    // CHECK-NEXT: step.copy "loss" %
    // CHECK-NEXT: step.copy "correct" only evaluation
    // CHECK-NEXT: step.copy "gradient" only training
    // CHECK-NEXT: step.copy "update" only training
    step.copy "logits" %w -> %logits count = <4>
    step.copy "loss" %logits -> %loss count = <4>
    step.copy "correct" %logits -> %correct count = <4>
    step.copy "gradient" %logits -> %gradient count = <4>
    step.copy "update" %gradient -> %w count = <4>
    step.output %loss
    step.output %correct only evaluation
  }
}

// -----

// expected-error @below {{late uses w after its update}}
module {
  step.program mesh [1] trains {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %w = step.buffer weight "w" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.copy "update" %x -> %w count = <4>
      step.copy "late" %w -> %y count = <4>
    }
  }
}
