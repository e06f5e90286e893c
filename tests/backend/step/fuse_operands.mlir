// RUN: partita-opt %s --step-fuse-operands | FileCheck %s

#tokens = #step.size<1 times [extent 8 counting tokens]>
#map = #step.kernel<[bf16 [256] stored 256, written bf16 [256] stored 256]
    columns [0 to 32 times [extent 8 counting tokens]]
    body [load bf16 buffer 0 at [loop 0], store bf16 of [0] buffer 1 at [loop 0]]>

step.program mesh [1] {
  step.stage {
    %x = step.buffer input "x" <bf16> bytes 512
    %y = step.buffer input "y" <bf16> bytes 512
    %w = step.buffer weight "w" <bf16> bytes 2048
    %v = step.buffer input "v" <bf16> bytes 2048
    %a = step.buffer temporary "a" <bf16> bytes 512
    %b = step.buffer temporary "b" <bf16> bytes 512
    %c = step.buffer temporary "c" <bf16> bytes 512
    %d = step.buffer temporary "d" <bf16> bytes 512

    // The launch moves to its reader, and may no longer write over its operand.
    // CHECK:      step.launch "b"
    // CHECK-NEXT: step.fused "one" {
    // CHECK-NEXT:   step.launch "a" #kernel(%0, %4){{$}}
    // CHECK-NEXT:   step.matmul "one" {{.*}} {transpose_b}
    // CHECK-NEXT: }
    step.launch "a" #map(%x, %a) overwrites [1, 0]
    step.launch "b" #map(%x, %b)
    step.matmul "one" %a, %w -> %y batch = <1>, m = #tokens, n = <32>, k = <32>,
        pitch_a = <32>, pitch_b = <32>, pitch_out = <32>, stride_a = <0>, stride_b = <0> {transpose_b}

    // A result with two readers stays in memory.
    // CHECK-NEXT: step.matmul "two"
    // CHECK-NEXT: step.matmul "three"
    step.matmul "two" %b, %w -> %y batch = <1>, m = #tokens, n = <32>, k = <32>,
        pitch_a = <32>, pitch_b = <32>, pitch_out = <32>, stride_a = <0>, stride_b = <0> {transpose_b}
    step.matmul "three" %b, %w -> %y batch = <1>, m = #tokens, n = <32>, k = <32>,
        pitch_a = <32>, pitch_b = <32>, pitch_out = <32>, stride_a = <0>, stride_b = <0> {transpose_b}

    // A launch does not pass what changes its operand.
    // CHECK-NEXT: step.launch "c"
    // CHECK-NEXT: step.copy "change"
    // CHECK-NEXT: step.matmul "four"
    step.launch "c" #map(%x, %c)
    step.copy "change" %y -> %x count = <256>
    step.matmul "four" %c, %w -> %y batch = <1>, m = #tokens, n = <32>, k = <32>,
        pitch_a = <32>, pitch_b = <32>, pitch_out = <32>, stride_a = <0>, stride_b = <0> {transpose_b}

    // Only a product with a weight has the kernel.
    // CHECK-NEXT: step.launch "d"
    // CHECK-NEXT: step.matmul "five"
    step.launch "d" #map(%x, %d)
    step.matmul "five" %d, %v -> %y batch = <1>, m = #tokens, n = <32>, k = <32>,
        pitch_a = <32>, pitch_b = <32>, pitch_out = <32>, stride_a = <0>, stride_b = <0> {transpose_b}
  }
}
