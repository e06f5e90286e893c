from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import classifier
import pytest
import torch
from classifier import assert_close, assert_runs, draw_batch, draw_inputs, draw_weights
from partita import Error
from partita._ranks import Port, Ranks


# One device runs in this process, and more run in children.
@pytest.fixture(scope="module", params=[1, 3])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inference") / "out"
    classifier.compile_into(folder, request.param, "--random-strategy", "3")
    with closing(Ranks(folder)) as ranks:
        ranks.set_weights(draw_weights())
        yield ranks


@pytest.fixture(scope="module")
def training_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training") / "out"
    return classifier.compile_into(folder, 2, *classifier.TRAINING, "--random-strategy", "5")


@pytest.fixture
def trainer(training_folder):
    with closing(Ranks(training_folder)) as ranks:
        ranks.set_weights(draw_weights())
        yield ranks


def test_ports_are_the_models(ranks):
    assert ranks.inputs == [Port("ids", torch.int64, (7,)), Port("x", torch.float32, (7, 13))]
    assert ranks.outputs == [Port("logits", torch.float32, (7, 17))]
    assert {port.name: port.shape for port in ranks.weight_ports} == classifier.SHAPES


@pytest.mark.parametrize("rows", [7, 1, 16, 700, 7])
def test_any_number_of_rows_runs(ranks, rows):
    inputs = draw_inputs(rows, rows)
    assert_close(ranks.run(inputs)["logits"], classifier.logits_of(draw_weights(), inputs))


def test_results_outlast_later_calls(ranks):
    first = ranks.run(draw_inputs(1))["logits"]
    ranks.run(draw_inputs(2))
    assert_close(first, classifier.logits_of(draw_weights(), draw_inputs(1)))


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x.T.contiguous().T,
        lambda x: torch.cat([x, x])[7:],
        lambda x: x.clone().requires_grad_(),
        lambda x: torch._neg_view(-x),
        lambda x: x.double(),
    ],
    ids=["transposed", "offset", "requires_grad", "negated", "wider"],
)
def test_a_tensor_counts_by_its_values(ranks, disguise):
    inputs = draw_inputs()
    have = ranks.run({"ids": inputs["ids"].int(), "x": disguise(inputs["x"])})["logits"]
    assert_close(have, classifier.logits_of(draw_weights(), inputs))


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        ({"x": torch.zeros(7, 14)}, "14"),
        ({"x": torch.zeros(6, 13)}, "rows"),
        ({"ids": torch.tensor(3)}, "ids"),
        ({"ids": torch.full((7,), 11)}, "index 11"),
        ({"ids": torch.full((7,), 2.5)}, "integers"),
        ({"x": torch.zeros(7, 13, device="meta")}, "meta"),
        ({"x": torch.zeros(7, 13).to_sparse()}, "sparse"),
        ({"x": torch.zeros(7, 13, dtype=torch.complex64)}, "complex64"),
        ({"x": [0.0]}, "not a tensor"),
    ],
)
def test_a_refused_call_leaves_the_program_usable(ranks, change, naming):
    with pytest.raises(Error, match=naming):
        ranks.run(draw_inputs() | change)
    assert_runs(ranks)


def test_weights_change_all_at_once_or_not_at_all(ranks):
    new = draw_weights(1)
    for stray, naming in ({"w3": new["w2"]}, "no weight w3"), ({"w2": new["w1"]}, "w2 is given as"):
        with pytest.raises(Error, match=naming):
            ranks.set_weights(new | stray)
    assert_close(ranks.weights(), draw_weights(), tolerance=0)
    ranks.set_weights({"w1": new["w1"]})
    assert_close(ranks.weights(), draw_weights() | {"w1": new["w1"]}, tolerance=0)
    assert_runs(ranks)
    ranks.set_weights(draw_weights())


@pytest.mark.parametrize("devices", [1, 2])
def test_large_tensors_are_right_wherever_they_lie(devices, tmp_path):
    flags = ["--shard", f"first=(({devices},1),(1,1))"]
    folder = classifier.compile_into(tmp_path / "out", devices, *flags, model="large_ports.mlir")
    source = torch.Generator().manual_seed(0)
    with closing(Ranks(folder)) as ranks:
        w = torch.randn(64, 64, generator=source) / 8
        ranks.set_weights({"w": w})
        for rows, misalignment in [(4099, 0), (4099, 1), (2 * 4099 + 2500, 0), (3, 0), (4099, 0)]:
            values = torch.randn(2 * rows * 64 + misalignment, generator=source)
            x, y = values[misalignment:].view(2, rows, 64)
            before = values.clone()
            want = {"first": x @ w, "scaled": x @ w @ w * y, "sum": x + y, "twin": x + y, "same": y}
            assert_close(ranks.run({"x": x, "y": y}), want)
            assert values.equal(before)


def test_threads_get_their_own_results(ranks):
    inputs = [draw_inputs(seed, 1 + seed % 20) for seed in range(100)]
    with ThreadPoolExecutor(4) as pool:
        results = [outputs["logits"] for outputs in pool.map(ranks.run, inputs)]
    assert_close(results, [classifier.logits_of(draw_weights(), one) for one in inputs])


def test_training_follows_pytorch_through_a_checkpoint(trainer, tmp_path, monkeypatch):
    reference = classifier.Reference(draw_weights())
    for seed in range(2):
        reference.assert_step(trainer, draw_batch(seed))
        loss = classifier.loss_of(reference.weights, draw_batch(9)).item()
        assert_close(trainer.evaluate(draw_batch(9)).loss, loss)
    monkeypatch.chdir(tmp_path)
    trainer.save("checkpoint")
    with closing(Ranks(trainer.path, checkpoint="checkpoint", resume=True)) as resumed:
        assert resumed.steps == 2
        reference.assert_step(resumed, draw_batch(2))
        assert_close(resumed.weights(), reference.weights)


def test_a_refused_step_changes_nothing(trainer):
    reference = classifier.Reference(draw_weights())
    reference.assert_step(trainer, draw_batch())
    for change, naming in [
        ({"ids": torch.full((7,), 11)}, "index 11"),
        ({"ids": torch.full((7,), -1)}, "index -1"),
        ({"labels": torch.full((7,), 17)}, "holds 17"),
        (draw_inputs(rows=6), "rows"),
    ]:
        with pytest.raises(Error, match=naming):
            trainer.step(draw_batch() | change)
    with pytest.raises(Error, match="from 0"):
        trainer.step(draw_batch(), lr=-1)
    reference.assert_step(trainer, draw_batch(1))
    assert_close(trainer.weights(), reference.weights)


def test_weights_can_be_read_after_a_loss_that_is_nan(trainer):
    with pytest.raises(Error, match="NaN"):
        trainer.step(draw_batch() | {"x": torch.full((7, 13), torch.nan)})
    assert_close(trainer.weights(), draw_weights(), tolerance=0)
