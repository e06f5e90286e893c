"""BERT-base from one ONNX file, in f32, against ONNX Runtime."""

import json
import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy
import onnxruntime
import partita
import torch
from programs import (
    CORES,
    PARTITA,
    call,
    call_cpp,
    compile_for_cpu,
    dim_flags,
    require_close,
    scratch_folder,
)
from race import COMMAND, CPP, PYTHON, Entry, Race, Rival, seconds_of
from subjects import bert_onnx, random_tokens

OUTPUT, TOLERANCE = "last_hidden_state", 2e-4


@contextmanager
def race(batch: int, seq: int, steps: int, goal: float) -> Iterator[Race]:
    tensors = {"input_ids": random_tokens(batch, seq)}
    tensors["attention_mask"] = torch.ones_like(tensors["input_ids"])
    tensors["attention_mask"][:, -5:] = 0
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(bert_onnx(), options, ["CPUExecutionProvider"])
    (expected,) = session.run([OUTPUT], arrays)

    def through_command() -> float:
        files = [f"--inputs={scratch}/in.npz", f"--outputs={scratch}/out.npz"]
        said = json.loads(call(PARTITA, "run", folder, *files, f"--benchmark={steps}"))
        require_close(COMMAND, numpy.load(scratch / "out.npz")[OUTPUT], expected, TOLERANCE)
        return float(said["median_ms"]) / 1000

    def through_cpp() -> float:
        inputs = {name: tensor.tolist() for name, tensor in tensors.items()}
        said = call_cpp("run", folder=folder, inputs=inputs, steps=steps, output=scratch / "out")
        require_close(CPP, numpy.fromfile(scratch / "out", numpy.float32), expected, TOLERANCE)
        return float(statistics.median(said["seconds"]))

    def through_python() -> float:
        assert isinstance(program, partita.Program)
        require_close(PYTHON, program(**tensors)[OUTPUT].numpy(), expected, TOLERANCE)
        return seconds_of(partial(program, **tensors), steps)

    with scratch_folder() as scratch:
        numpy.savez(scratch / "in.npz", allow_pickle=False, **arrays)
        folder = compile_for_cpu(bert_onnx(), scratch / "program", *dim_flags(batch, seq))
        with partita.load(folder) as program:
            peer = partial(seconds_of, lambda: session.run(None, arrays), steps)
            yield Race(
                {COMMAND: through_command, CPP: through_cpp, PYTHON: through_python},
                {"ONNX Runtime": Rival(peer, goal)},
            )


ENTRIES: list[Entry] = [
    ("run BERT, 1 x 16", partial(race, 1, 16, steps=9, goal=1.0)),
    ("run BERT, 8 x 128", partial(race, 8, 128, steps=1, goal=0.85)),
]
