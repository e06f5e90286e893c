import os
import subprocess
import sys
from pathlib import Path

from leftovers import await_nothing_left

HERE = Path(__file__).parent


def launch(tmp_path, launcher, work):
    notes, scratch = tmp_path / "notes", tmp_path / "scratch"
    notes.mkdir()
    scratch.mkdir()
    words = [*launcher, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", "2"]
    words += ["-x", "PYTHONPATH", "-x", f"TMPDIR={scratch}"]
    words += [sys.executable, "-B", HERE / "launched_script.py", work, notes]
    environment = os.environ | {"OMPI_MCA_mpi_yield_when_idle": "1"}
    job = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
    made = sorted(note.name for note in notes.iterdir())
    assert made == ["checked by 0", "checked by 1", "compiled by 0"], job.stderr
    await_nothing_left(scratch)
    return job, {note.read_text() for note in notes.glob("checked*")}


def test_each_host_gets_a_copy_of_one_compiled_folder(tmp_path):
    hosts = HERE.parents[1] / "end_to_end/multi_host/two_hosts.sh"
    launcher = [hosts, "mpirun", "--hostfile", "hosts", "--map-by", "node"]
    job, folders = launch(tmp_path, launcher, "train")
    assert job.returncode == 0, job.stderr
    assert len(folders) == 2


def test_a_rank_that_fails_alone_ends_the_job(tmp_path):
    alone = ["--mca", "plm", "isolated", "--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    job, folders = launch(tmp_path, ["mpirun", *alone], "infer")
    assert job.returncode == 7, job.stderr
    assert len(folders) == 1
