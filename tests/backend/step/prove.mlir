// RUN: partita-opt %s --step-prove --split-input-file --verify-diagnostics

// Both stages queue the gradient first, whenever they wait for it.
module {
  step.program mesh [1] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 0 {}
        step.piece backward 0 {}
      }
      step.piece finish 0 {
        step.start "gradient" on <side> {
          step.sum_stages "gradient" %x -> %gradient stages = [0, 1], count = <4>
        }
        step.wait "gradient" on <side>
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 1 {}
        step.piece backward 1 {}
      }
      step.piece finish 1 {
        step.start "gradient" on <side> {
          step.sum_stages "gradient" %x -> %gradient stages = [0, 1], count = <4>
        }
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
        step.wait "gradient" on <side>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 2 {}
        step.piece backward 2 {}
      }
      step.piece finish 2 {
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
  }
}

// -----

// A cycle across two streams. The first stage's main stream waits for its side stream, which waits
// for the second stage's side stream, which is behind that stage's main stream.
// expected-error @below {{deadlock: rank 0 is at the f32 all-reduce of gradient on the side stream and waits for rank 1, but rank 1 is at the f32 all-reduce of norm}}
module {
  step.program mesh [1] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 0 {}
        step.piece backward 0 {}
      }
      step.piece finish 0 {
        step.start "gradient" on <side> {
          step.sum_stages "gradient" %x -> %gradient stages = [0, 1], count = <4>
        }
        step.wait "gradient" on <side>
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 1 {}
        step.piece backward 1 {}
      }
      step.piece finish 1 {
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
        step.start "gradient" on <side> {
          step.sum_stages "gradient" %x -> %gradient stages = [0, 1], count = <4>
        }
        step.wait "gradient" on <side>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 2 {}
        step.piece backward 2 {}
      }
      step.piece finish 2 {
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
  }
}

// -----

// A sum that only one stage runs while it evaluates.
// expected-error @below {{deadlock: rank 0 is at the f32 all-reduce of norm and waits for rank 2, but rank 2 has finished}}
module {
  step.program mesh [1] trains {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 0 {}
        step.piece backward 0 {}
      }
      step.piece finish 0 {
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 1 {}
        step.piece backward 1 {}
      }
      step.piece finish 1 {
        step.sum_stages "norm" %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %gradient = step.buffer temporary "gradient" <f32> bytes 16
      %norm = step.buffer temporary "norm" <f32> bytes 16
      step.microbatches {
        step.piece forward 2 {}
        step.piece backward 2 {}
      }
      step.piece finish 2 {
        step.sum_stages "norm" only training %x -> %norm stages = [0, 1, 2], count = <4>
      }
    }
  }
}

// -----

// expected-error @below {{early reads sum before the wait for sum, which writes sum there}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.start "sum" on <side> {
        step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>, count = <4>
      }
      step.copy "early" %sum -> %y count = <4>
      step.wait "sum" on <side>
    }
  }
}

// -----

// expected-error @below {{early writes x before the wait for sum, which reads x there}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.start "sum" on <side> {
        step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>, count = <4>
      }
      step.copy "early" %y -> %x count = <4>
      step.wait "sum" on <side>
    }
  }
}

// -----

// Two buffers that a faulty plan lets overlap.
// expected-error @below {{other writes y before the wait for sum, which writes sum there}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16 in activations at 0
      %sum = step.buffer temporary "sum" <f32> bytes 16 in activations at 256
      %y = step.buffer temporary "y" <f32> bytes 16 in activations at 264
      step.start "sum" on <side> {
        step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>, count = <4>
      }
      step.copy "other" %x -> %y count = <4>
      step.wait "sum" on <side>
    }
  }
}

// -----

// expected-error @below {{nothing waits for sum in the piece or loop that starts it}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.microbatches {
        step.start "sum" on <side> {
          step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>, count = <4>
        }
      }
      step.wait "sum" on <side>
    }
  }
}

// -----

// expected-error @below {{the wait for sum has no start}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.wait "sum" on <side>
    }
  }
}

// -----

// expected-error @below {{the start of sum and its wait are in different modes}}
module {
  step.program mesh [2] trains {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.start "sum" on <side> {
        step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>, count = <4>
      }
      step.wait "sum" only training on <side>
    }
  }
}

// -----

// expected-error @below {{second reads sum, which nothing has written}}
module {
  step.program mesh [2] trains {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.copy "first" only training %x -> %sum count = <4>
      step.copy "second" %sum -> %y count = <4>
    }
  }
}

// -----

// One rank has two of the three elements, and the other has one.
// expected-error @below {{sizes do not match: rank 1 is at the f32 all-reduce of sum, sending 2 elements}}
module {
  step.program mesh [2] {
    step.stage {
      %x = step.buffer input "x" <f32> bytes 16
      %sum = step.buffer temporary "sum" <f32> bytes 16
      %y = step.buffer temporary "y" <f32> bytes 16
      step.all_reduce "sum" %x -> %sum group = [0], reduction = <sum>,
          count = <1 times [extent 3 parts 2 axes [0]]>
    }
  }
}
