"""Plans ONNX graphs of 10,000 and of 100,000 nodes, and compares the time and the memory.

It needs the onnx package, which the Python of `tools/dev real-models` has.
"""

import argparse
import os
import random
import subprocess
import tempfile
from pathlib import Path

import numpy
from onnx import TensorProto, helper, numpy_helper, save

PARTITA = Path(__file__).resolve().parents[2] / "build/bin/partita"
WIDTH = 16


def write_model(path: Path, count: int, repeats: bool) -> None:
    """Layers of five nodes with a residual. Unless it `repeats`, each draws its two functions."""
    draws = random.Random(0)
    nodes, weights, x = [], [], "x"
    for layer in range(count // 5):
        functions = ["Relu", "Tanh", "Sigmoid", "Softplus", "Sin", "Erf"]
        first, second = functions[:2] if repeats else draws.choices(functions, k=2)
        w, a, b, c, d, y = (f"{name}{layer}" for name in "wabcdy")
        weights.append(numpy_helper.from_array(numpy.ones((WIDTH, WIDTH), numpy.float32), w))
        steps = [("MatMul", [x, w], a), (first, [a], b), (second, [a], c), ("Mul", [b, c], d)]
        steps.append(("Add", [x, d], y))
        nodes += [helper.make_node(op, operands, [result]) for op, operands, result in steps]
        x = y
    ports = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [64, WIDTH]) for n in ("x", x)]
    graph = helper.make_graph(nodes, "chain", ports[:1], ports[1:], weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)


def measure(model: Path, options: list[str]) -> tuple[float, float]:
    """Processor seconds, and the most MiB resident."""
    command = [str(PARTITA), "plan", str(model), "--json", "--cluster=h100", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graph")
    arguments, options = parser.parse_known_args()
    for repeats in (True, False):
        with tempfile.TemporaryDirectory() as scratch:
            figures = []
            for count in (arguments.nodes, 10 * arguments.nodes):
                write_model(Path(scratch) / "model.onnx", count, repeats)
                figures.append(measure(Path(scratch) / "model.onnx", options or ["--devices=4"]))
        (few_s, few_mib), (many_s, many_mib) = figures
        print(
            f"{'Equal' if repeats else 'Unlike'} layers: {few_s:.2f} s to {many_s:.2f} s, "
            f"{many_s / few_s:.1f} times; {few_mib:.0f} MiB to {many_mib:.0f} MiB, "
            f"{many_mib / few_mib:.1f} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
