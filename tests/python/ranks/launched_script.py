"""What each of two processes under mpirun runs: `launched_script.py train|infer FOLDER`."""

import os
import sys
from pathlib import Path

import classifier
import pytest
from classifier import draw_batch, draw_inputs, draw_weights
from partita import Error
from partita._ranks import Ranks, compile_once, job_rank, job_size

work, notes = sys.argv[1], Path(sys.argv[2])


def compile_into(path):
    (notes / f"compiled by {job_rank()}").touch()
    flags = classifier.TRAINING if work == "train" else []
    classifier.compile_into(path, job_size(), *flags, "--random-strategy", "3")
    return os.getpid()


with pytest.raises(ZeroDivisionError):
    compile_once(lambda path: 1 / 0)
folder, compiler = compile_once(compile_into)
assert (compiler == os.getpid()) == (job_rank() == 0)
ranks = Ranks(folder)
ranks.set_weights(draw_weights())

with pytest.raises(Error, match="different tensors"):
    (ranks.step if work == "train" else ranks.run)(draw_batch(job_rank()))
if work == "train":
    reference = classifier.Reference(draw_weights())
    for seed in range(2):
        reference.assert_step(ranks, draw_batch(seed))
    classifier.assert_close(ranks.weights(), reference.weights)
else:
    classifier.assert_runs(ranks, rows=16)
(notes / f"checked by {job_rank()}").write_text(str(ranks.path))

if work == "infer":
    # A call that both make, so that both have left their notes.
    ranks.run(draw_inputs())
    if job_rank() == 1:
        sys.exit(7)
    ranks.run(draw_inputs())
