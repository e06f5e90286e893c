"""Plans the training of graphs whose values have many readers, at two sizes, and compares the time.

It needs the onnx package, which the Python of `tools/dev real-models` has.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy
from graph_size import measure
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper, save

ROWS, WIDTH = 96, 32


def ones(name: str, *shape: int) -> TensorProto:
    return numpy_helper.from_array(numpy.ones(shape, numpy.float32), name)


def graph_of(nodes: list[NodeProto], stored: list[TensorProto], shape: list[int]) -> GraphProto:
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ("x0", "y"))
    nodes[-1].output[0] = "y"
    return helper.make_graph(nodes, "wide", [x], [y], stored)


def dense_net(layers: int, image: tuple[int, ...] = ()) -> GraphProto:
    """Each layer reads all the earlier ones. Given an image's sizes, it is a convolution."""
    nodes, stored = [], []
    for layer in range(1, layers + 1):
        joined, w, product = (f"{name}{layer}" for name in "cwp")
        nodes.append(helper.make_node("Concat", [f"x{i}" for i in range(layer)], [joined], axis=1))
        if image:
            stored.append(ones(w, WIDTH, layer * WIDTH, 3, 3))
            nodes.append(helper.make_node("Conv", [joined, w], [product], pads=[1] * 4))
        else:
            stored.append(ones(w, layer * WIDTH, WIDTH))
            nodes.append(helper.make_node("MatMul", [joined, w], [product]))
        nodes.append(helper.make_node("Relu", [product], [f"x{layer}"]))
    return graph_of(nodes, stored, [ROWS, WIDTH, *image])


def scatters(count: int) -> GraphProto:
    """Each writes the same update to the next column."""
    nodes = [helper.make_node("MatMul", ["x0", "w"], ["s0"])]
    stored = [ones("w", WIDTH, WIDTH), ones("u", ROWS)]
    for at in range(count):
        places = numpy.array([[row, at % WIDTH] for row in range(ROWS)])
        stored.append(numpy_helper.from_array(places, f"i{at}"))
        nodes.append(helper.make_node("ScatterND", [f"s{at}", f"i{at}", "u"], [f"s{at + 1}"]))
    return graph_of(nodes, stored, [ROWS, WIDTH])


# The graph, its two sizes, and the devices.
JOBS: dict[str, tuple[Callable[[int], GraphProto], tuple[int, int], int]] = {
    "DenseNet of products": (dense_net, (12, 24), 96),
    "DenseNet of convolutions": (lambda layers: dense_net(layers, (8, 8)), (12, 24), 96),
    "Chained ScatterND": (scatters, (12, 120), 8),
}


def main() -> None:
    for title, (make, sizes, devices) in JOBS.items():
        times = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                model = Path(scratch) / "model.onnx"
                opsets = [helper.make_opsetid("", 18)]
                save(helper.make_model(make(size), opset_imports=opsets), model)
                seconds, _ = measure(model, [f"--devices={devices}", "--train", "--loss=mse"])
            times.append(f"{size} in {seconds:.2f} CPU seconds")
        print(f"{title} on {devices} devices: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
