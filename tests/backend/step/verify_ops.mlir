// RUN: partita-opt %s --split-input-file --verify-diagnostics

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{takes 8 of f32 from y, which has 16 bytes of f32}}
    step.launch "a" #step.kernel<[f32 [4] stored 4, written f32 [8] stored 8]>(%x, %y)
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{has 1 buffers for 2 parameters}}
    step.launch "a" #step.kernel<[f32 [], written f32 []]>(%x)
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{can only overwrite an operand with a result}}
    step.launch "a" #step.kernel<[f32 [], written f32 []]>(%x, %y) overwrites [0, 1]
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{axis 1 is not on the mesh}}
    step.all_gather "a" %x -> %y group = [1], cut = <4>
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{moves 8 of f32 through y, which has 16 bytes}}
    step.all_gather "a" %x -> %y group = [0], cut = <8>
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    step.start "a" on <side> {
      // expected-error @below {{cannot run beside other work}}
      step.all_reduce "a" %x -> %y group = [0], reduction = <max>, count = <4>
    }
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{cannot hold a step.copy}}
    step.start "a" on <side> {
      step.copy "a" %x -> %y count = <4>
    }
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    step.repeat 2 over [] {
      // expected-error @below {{must have a label for each turn of its loop}}
      step.copy "a" %x -> %y count = <4>
    }
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    step.copy "a" %x -> %y count = <4>
    // expected-error @below {{must start the step}}
    step.microbatches {}
  }
}

// -----

step.program mesh [2] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer temporary "y" <f32> bytes 16
    // expected-error @below {{expected one of main, side}}
    step.wait "a" on <third>
  }
}
