// RUN: partita-opt %s --step-roll-loops --split-input-file | FileCheck %s

// Only the buffers that change become arguments. The last copy has another count, so it stays out.
// CHECK:      step.repeat 4 over [%0, %3, %1, %4, %1, %5, %1, %6] {
// CHECK-NEXT: ^bb0(%arg0: !step.buffer, %arg1: !step.buffer):
// CHECK-NEXT:   step.copy "mix0" %arg0 -> %2 count = <4> {later_labels = ["mix1", "mix2", "mix3"]}
// CHECK-NEXT:   step.copy "scale0" %arg1 -> %1 count = <2> {later_labels = [{{.*}}]}
// CHECK-NEXT: }
// CHECK-NEXT: step.copy "head"
step.program mesh [1] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %h = step.buffer temporary "h" <f32> bytes 16
    %t = step.buffer temporary "t" <f32> bytes 16
    %w0 = step.buffer weight "w0" <f32> bytes 16
    %w1 = step.buffer weight "w1" <f32> bytes 16
    %w2 = step.buffer weight "w2" <f32> bytes 16
    %w3 = step.buffer weight "w3" <f32> bytes 16
    step.copy "mix0" %x -> %t count = <4>
    step.copy "scale0" %w0 -> %h count = <2>
    step.copy "mix1" %h -> %t count = <4>
    step.copy "scale1" %w1 -> %h count = <2>
    step.copy "mix2" %h -> %t count = <4>
    step.copy "scale2" %w2 -> %h count = <2>
    step.copy "mix3" %h -> %t count = <4>
    step.copy "scale3" %w3 -> %h count = <2>
    step.copy "head" %h -> %t count = <3>
  }
}

// -----

// CHECK: step.piece forward 0 {
// CHECK: step.piece forward 1 {
// CHECK: step.piece forward 2 same_as 0 {
step.program mesh [1] {
  step.stage {
    %w = step.buffer weight "w" <f32> bytes 16
    %h = step.buffer temporary "h" <f32> bytes 16
    step.microbatches {
      step.piece forward 0 {
        step.copy "layer0" %w -> %h count = <4>
      }
      step.piece backward 0 {}
    }
    step.piece finish 0 {}
  }
  step.stage {
    %w = step.buffer weight "w" <f32> bytes 16
    %h = step.buffer temporary "h" <f32> bytes 16
    step.microbatches {
      step.piece forward 1 {
        step.copy "layer1" %w -> %h count = <3>
      }
      step.piece backward 1 {}
    }
    step.piece finish 1 {}
  }
  step.stage {
    %w = step.buffer weight "w" <f32> bytes 16
    %h = step.buffer temporary "h" <f32> bytes 16
    step.microbatches {
      step.piece forward 2 {
        step.copy "layer2" %w -> %h count = <4>
      }
      step.piece backward 2 {}
    }
    step.piece finish 2 {}
  }
}
