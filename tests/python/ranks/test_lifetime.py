import functools
import glob
import multiprocessing
import os
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import classifier
import partita
import pytest
from classifier import assert_runs, draw_inputs
from leftovers import await_nothing_left, left_in, processes_in, rank_in
from partita import Error
from partita._ranks import Ranks, compile_once

FORKS = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return classifier.compile_into(tmp_path_factory.mktemp("compiled") / "out", 2)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where temporary files go. Its path is too long for a socket's address."""
    scratch = tmp_path / ("long" * 20)
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    return scratch


def start(folder, **options):
    sources = shutil.ignore_patterns("runtime", "include")
    copy, _ = compile_once(functools.partial(shutil.copytree, folder, ignore=sources))
    return Ranks(copy, **options)


@contextmanager
def signalled(number):
    """Sends this process a signal, once a call that cannot end has had time to begin."""
    timer = threading.Timer(0.3, os.kill, (os.getpid(), number))
    timer.start()
    yield
    timer.join()


def shared_memory():
    return [line for line in Path("/proc/self/maps").read_text().split() if "memfd:partita" in line]


def test_closing_leaves_nothing(folder, scratch):
    descriptors = os.listdir("/proc/self/fd")
    with closing(start(folder)) as ranks:
        first = rank_in(scratch, 0)
        assert_runs(ranks)
        assert rank_in(scratch, 0) == first and shared_memory()
    assert left_in(scratch) == shared_memory() == []
    assert os.listdir("/proc/self/fd") == descriptors
    ranks.close()
    with pytest.raises(Error, match="closed"):
        ranks.run(draw_inputs())


def test_a_forgotten_program_is_private_and_then_leaves_nothing(folder, scratch):
    ranks = start(folder)
    assert {stat.S_IMODE(one.stat().st_mode) for one in scratch.iterdir()} == {0o700}
    assert not any(one.is_socket() for one in scratch.rglob("*"))
    del ranks
    assert left_in(scratch) == []


@pytest.mark.parametrize(
    ("options", "naming"), [({"checkpoint": "absent"}, "absent"), ({"timeout": -1}, "timeout")]
)
def test_a_failed_start_leaves_nothing(folder, scratch, options, naming):
    with pytest.raises(Error, match=naming):
        start(folder, **options)
    assert left_in(scratch) == []


def test_a_failed_compile_leaves_nothing(scratch):
    with pytest.raises(ZeroDivisionError):
        compile_once(lambda path: path.mkdir() or 1 / 0)
    assert left_in(scratch) == []


def test_a_dead_rank_is_named_and_ends_the_others(folder, scratch):
    ranks = start(folder)
    os.kill(rank_in(scratch, 1), signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(Error, match="rank.* was ended by signal 9"):
            ranks.run(draw_inputs())
    assert ranks.closed and left_in(scratch) == []


def test_after_ctrl_c_a_program_goes_on_or_closes(folder, scratch):
    with closing(start(folder)) as ranks:
        rank = rank_in(scratch, 1)
        for goes_on in (True, False):
            os.kill(rank, signal.SIGSTOP)
            with signalled(signal.SIGINT), pytest.raises(KeyboardInterrupt):
                ranks.run(draw_inputs(1))
            if goes_on:
                os.kill(rank, signal.SIGCONT)
                assert_runs(ranks, seed=2)
    assert left_in(scratch) == []


def test_a_signals_handler_may_call_during_a_call(folder, scratch):
    with closing(start(folder)) as ranks:
        rank, weights = rank_in(scratch, 1), {}

        def handle(*_):
            os.kill(rank, signal.SIGCONT)
            weights.update(ranks.weights())

        before = signal.signal(signal.SIGUSR1, handle)
        os.kill(rank, signal.SIGSTOP)
        with signalled(signal.SIGUSR1):
            logits = ranks.run(draw_inputs())["logits"]
        signal.signal(signal.SIGUSR1, before)
        classifier.assert_close(logits, classifier.logits_of(weights, draw_inputs()))


def test_a_forked_child_neither_calls_nor_closes(folder, scratch):
    def child():
        with pytest.raises(Error, match="forked"):
            ranks.run(draw_inputs())
        ranks.close()

    with closing(start(folder)) as ranks:
        process = FORKS.Process(target=child)
        process.start()
        process.join()
        assert process.exitcode == 0 and ranks.path.exists()
        assert_runs(ranks)


def test_a_killed_interpreter_leaves_nothing(folder, scratch):
    def child():
        with closing(start(folder)) as ranks:
            ranks.run(draw_inputs())
            has_started.set()
            time.sleep(60)

    has_started = FORKS.Event()
    process = FORKS.Process(target=child)
    process.start()
    assert has_started.wait(60) and processes_in(scratch)
    process.kill()
    process.join()
    await_nothing_left(scratch)


def test_an_interpreter_that_is_killed_in_a_build_leaves_nothing(scratch):
    def child():
        os.environ["TMPDIR"] = str(scratch)
        partita.compile(Path(__file__).with_name("classifier.mlir"), target="cpu", random_weights=1)
        time.sleep(60)

    process = FORKS.Process(target=child)
    process.start()
    while process.is_alive() and not glob.glob("**/CMakeFiles", root_dir=scratch, recursive=True):
        time.sleep(0.02)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    await_nothing_left(scratch)


def test_the_interpreters_exit_leaves_nothing(folder, scratch):
    script = "import sys, partita._ranks as r; ranks = r.Ranks(sys.argv[1]); raise KeyError('up')"
    ended = subprocess.run(
        [sys.executable, "-c", script, folder],
        env=os.environ | {"TMPDIR": str(scratch)},
        capture_output=True,
        text=True,
    )
    assert ended.stderr.endswith("KeyError: 'up'\n")
    assert left_in(scratch) == []
