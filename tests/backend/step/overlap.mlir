// RUN: partita-opt %s --step-overlap --step-prove --split-input-file | FileCheck %s

// The second weight is on its way while the first is used.
// CHECK:      step.start "w1" on <side> {
// CHECK-NEXT:   step.all_gather "w1"
// CHECK:      step.wait "w1" on <side>
// CHECK-NEXT: step.start "w2" on <side> {
// CHECK-NEXT:   step.all_gather "w2"
// CHECK:      step.copy "layer1"
// CHECK-NEXT: step.wait "w2" on <side>
// CHECK-NEXT: step.copy "layer2"
step.program mesh [2] {
  step.stage {
    %w1 = step.buffer weight "w1" <f32> bytes 8
    %w2 = step.buffer weight "w2" <f32> bytes 8
    %whole1 = step.buffer temporary "whole1" <f32> bytes 16
    %whole2 = step.buffer temporary "whole2" <f32> bytes 16
    %h = step.buffer temporary "h" <f32> bytes 16
    step.all_gather "w1" %w1 -> %whole1 group = [0], cut = <4>
    step.copy "layer1" %whole1 -> %h count = <4>
    step.all_gather "w2" %w2 -> %whole2 group = [0], cut = <4>
    step.copy "layer2" %whole2 -> %h count = <4>
  }
}

// -----

// A gradient's sum is waited for at the end, and what stores it moves with the wait. A sum that is
// needed at once stays on the main stream.
// CHECK:      step.start "gradient" on <side> {
// CHECK-NEXT:   step.all_reduce "gradient"
// CHECK-NEXT: }
// CHECK-NEXT: step.all_reduce "activation"
// CHECK-NEXT: step.copy "next"
// CHECK-NEXT: step.wait "gradient" on <side>
// CHECK-NEXT: step.copy "accumulate"
step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %gradient = step.buffer temporary "gradient" <f32> bytes 16
    %total = step.buffer sum "total" <f32> bytes 16
    %activation = step.buffer temporary "activation" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    step.microbatches {
      step.all_reduce "gradient" %x -> %gradient group = [0], reduction = <sum>, count = <4>
      step.copy "accumulate" %gradient -> %total count = <4>
      step.all_reduce "activation" %x -> %activation group = [0], reduction = <sum>, count = <4>
      step.copy "next" %activation -> %y count = <4>
    }
  }
}

// -----

// What a transfer reads is not written before its wait.
// CHECK:      step.wait "sum" on <side>
// CHECK-NEXT: step.copy "again"
step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %part = step.buffer temporary "part" <f32> bytes 16
    %sum = step.buffer temporary "sum" <f32> bytes 16
    step.copy "part" %x -> %part count = <4>
    step.all_reduce "sum" %part -> %sum group = [0], reduction = <sum>, count = <4>
    step.copy "again" %x -> %part count = <4>
  }
}
