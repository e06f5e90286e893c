"""Times an exported encoder in f32 at 8 x 128: ONNX Runtime on one thread, and one and two ranks.

Each rank has one thread. The three take turns, so that a change in the machine's speed meets all.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy
import onnxruntime

PARTITA = Path(__file__).resolve().parents[2] / "build/bin/partita"
BATCH, SEQ, STEPS, ROUNDS, TOLERANCE = 8, 128, 3, 5, 2e-4


def call(*words: str | Path) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        words, stdout=subprocess.PIPE, env=environment, check=True
    ).stdout.decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="from benchmarks/gpu/export_onnx.py")
    model = parser.parse_args().model
    tokens = numpy.random.default_rng(0).integers(1000, size=(BATCH, SEQ))
    mask = numpy.ones_like(tokens)
    mask[:, -5:] = 0
    inputs = {"input_ids": tokens, "attention_mask": mask}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (expected,) = session.run(["last_hidden_state"], inputs)

    def time_peer() -> float:
        start = time.perf_counter()
        session.run(None, inputs)
        return 1000 * (time.perf_counter() - start)

    times: dict[int, list[float]] = {0: [], 1: [], 2: []}
    with tempfile.TemporaryDirectory() as scratch:
        numpy.savez(f"{scratch}/in.npz", input_ids=tokens, attention_mask=mask)
        files = [f"--inputs={scratch}/in.npz", f"--outputs={scratch}/out.npz"]
        for ranks in (1, 2):
            layout = [f"--devices={ranks}", f"--dim=batch={BATCH}", f"--dim=seq={SEQ}"]
            call(PARTITA, "compile", model, "--target=cpu", *layout, "-o", f"{scratch}/{ranks}")
        for _ in range(ROUNDS):
            times[0].append(statistics.median(time_peer() for _ in range(STEPS)))
            for ranks in (1, 2):
                said = call(f"{scratch}/{ranks}/program", "run", *files, f"--benchmark={STEPS}")
                times[ranks].append(json.loads(said)["median_ms"])
                error = abs(numpy.load(f"{scratch}/out.npz")["last_hidden_state"] - expected).max()
                if not error <= TOLERANCE * abs(expected).max():
                    raise SystemExit(f"{ranks} ranks differ from ONNX Runtime by {error}")
    peer, one, two = map(statistics.median, times.values())
    print(f"ONNX Runtime {onnxruntime.__version__}: {peer:.0f} ms")
    print(f"One rank: {one:.0f} ms, {one / peer:.2f} times that")
    print(f"Two ranks: {two:.0f} ms, {one / two:.2f} times as fast as one")


if __name__ == "__main__":
    main()
