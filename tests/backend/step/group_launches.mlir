// RUN: partita-opt %s --step-group-launches | FileCheck %s

#map = #step.kernel<[f32 [4] stored 4, written f32 [4] stored 4] columns [0 to 4]
    body [load f32 buffer 0 at [loop 0], store f32 of [0] buffer 1 at [loop 0]]>

step.program mesh [1] {
  step.stage {
    %x = step.buffer input "x" <f32> bytes 16
    %y = step.buffer input "y" <f32> bytes 16
    %a = step.buffer temporary "a" <f32> bytes 16
    %b = step.buffer temporary "b" <f32> bytes 16
    %c = step.buffer temporary "c" <f32> bytes 16
    %d = step.buffer temporary "d" <f32> bytes 16
    %e = step.buffer temporary "e" <f32> bytes 16
    %f = step.buffer temporary "f" <f32> bytes 16
    %large = step.buffer temporary "large" <f32> bytes 131072

    // Each parameter's buffers come together: x and y, then a and b.
    // CHECK:      step.launch "a" #kernel(%0, %1, %2, %3){{$}}
    step.launch "a" #map(%x, %a) overwrites [1, 0]
    // This one needs the first, so the third passes it.
    // CHECK-NEXT: step.launch "c" #kernel(%2, %4)
    step.launch "c" #map(%a, %c)
    step.launch "b" #map(%y, %b)

    // A large result is not made early, and no kernel joins one of another mode.
    // CHECK-NEXT: step.launch "large" #kernel(%0, %8)
    // CHECK-NEXT: step.launch "d" only evaluation #kernel(%0, %5)
    step.launch "large" #map(%x, %large)
    step.launch "d" only evaluation #map(%x, %d)

    // Nor does one pass a call.
    // CHECK-NEXT: step.copy "e"
    // CHECK-NEXT: step.launch "f" #kernel(%0, %7)
    step.copy "e" %x -> %e count = <4>
    step.launch "f" #map(%x, %f)
  }
}
