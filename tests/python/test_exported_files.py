"""The importer of torch.export's programs, on .pt2 files. The plans run in the interpreter."""

import copy
import json
import zipfile

import partita
import pytest
import torch
from partita._capture.hand_over import held
from partita._compiler import Request
from partita._native import compiler
from torch import nn
from torch.nn import functional as F

pytestmark = pytest.mark.filterwarnings("ignore:No complete tensor")

TRAINING = {"train": True, "loss": "output", "optimizer": "none"}


class Applied(nn.Module):
    """Calls `function(self, *inputs)`. The keywords are its modules, parameters and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if type(member) is torch.Tensor:
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


@pytest.fixture
def x():
    torch.manual_seed(0)
    return torch.randn(6, 4)


@pytest.fixture
def save(tmp_path):
    def saved(model, *example, decomposes=False, **options):
        program = torch.export.export(model, example, **options)
        path = tmp_path / "model.pt2"
        torch.export.save(program.run_decompositions() if decomposes else program, path)
        return path

    return saved


def run(path, x, **options):
    request = Request({"target": "cpu", "devices": 3, "random_strategy": 1, **options})
    job = request.job(compiler.Source(path), builds=False)
    outputs = job.interpret([held([job.inputs[0].name], x)])
    return {
        name: torch.frombuffer(values, dtype=torch.float64 if is_real else torch.int64).view(shape)
        for name, (is_real, shape, values) in outputs.items()
    }


def expect_inference(path, model, x, **options):
    (got,) = run(path, x, **options).values()
    torch.testing.assert_close(got.float(), copy.deepcopy(model)(x))


def refusal(path, **options):
    with pytest.raises(partita.Error) as raised:
        partita.plan(path, target="cpu", **options)
    return str(raised.value)


def rewritten(path, edit=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """`edit` gives each member's new bytes, or None to leave it out."""
    other = path.with_name("other.pt2")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(other, "w", compression) as new:
        for name in old.namelist():
            if (data := edit(name, old.read(name))) is not None:
                new.writestr(name, data)
    return other


def stateful(self, x):
    y = self.norm(self.first(x) + self.frozen(x)) - self.average
    with torch.no_grad():
        self.average[1:].lerp_(y.mean(0)[1:], 0.25)
        self.calls += 1
    return (self.tied(y) * self.calls * self.scale).square().mean()


def test_a_step_knows_ties_frozen_weights_and_state(save, x):
    model = Applied(
        stateful,
        first=nn.Linear(4, 4),
        tied=nn.Linear(4, 4),
        frozen=nn.Linear(4, 4).requires_grad_(False),
        unused=nn.Linear(4, 4),
        norm=nn.BatchNorm1d(4),
        average=torch.randn(4),
        calls=torch.tensor(2),
        scale=torch.rand(4),
    )
    model.tied.weight = model.first.weight
    got = run(save(model, x), x, **TRAINING)
    loss = model(x)
    loss.backward()
    trained = {name: one for name, one in model.named_parameters() if one.grad is not None}
    want = {"loss": loss} | {f"gradient/{name}": one.grad for name, one in trained.items()}
    want |= {f"next/{name}": one for name, one in model.named_buffers() if name != "scale"}
    got = {name: one for name, one in got.items() if not name.startswith("partita.")}
    torch.testing.assert_close(got, want, check_dtype=False, atol=1e-4, rtol=1e-4)


def test_weights_may_be_strided_share_a_storage_or_be_compressed(save, x):
    memory = torch.randn(9, 4)
    model = Applied(
        lambda self, x: (x @ self.turned + self.rows[1]) * self.column,
        turned=nn.Parameter(torch.randn(4, 4).t()),
        rows=nn.Parameter(memory[5:]),
        column=memory[:4, 2],
    )
    path = save(model, x)
    expect_inference(path, model, x)
    expect_inference(rewritten(path, compression=zipfile.ZIP_DEFLATED), model, x)


def test_a_file_may_hold_complex_weights(save, x):
    turns = torch.randn(4, 3, dtype=torch.cfloat)
    model = Applied(
        lambda self, x: (x.to(torch.cfloat) @ self.turns).abs(), turns=turns.T.clone().T
    )
    expect_inference(save(model, x), model, x)
    assert "is complex; pass it" in refusal(save(Applied(lambda self, x: x * 1j), x))
    path = save(Applied(lambda self, x: (x * 1j).sqrt().real), x)
    assert "aten.sqrt: is not supported for complex numbers" in refusal(path)


def test_a_decomposed_program_infers_and_does_not_train(save, x):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Softmax(1))
    path = save(model, x, decomposes=True)
    expect_inference(path, model, x)
    assert "run_decompositions" in refusal(path, loss="mse")


def test_symbolic_sizes_are_bound_and_held_to_what_the_export_assumed(save, x):
    def halves(self, x):
        return (x.view(2, x.shape[0] // 2, 4) * torch.arange(x.shape[0])[::2, None]) / len(x[0])

    model = Applied(halves)
    path = save(model, x, dynamic_shapes=({0: 2 * torch.export.Dim("half", min=2, max=9)},))
    message = refusal(path)
    assert "dimension 0 of the input x" in message
    symbol = message.partition("\n")[2].split()[0]
    expect_inference(path, model, torch.randn(10, 4), dim={symbol: 5})
    assert "of at most 18" in refusal(path, dim={symbol: 10})

    model = Applied(lambda self, x: x * 2 if x.shape[0] % 3 == 0 else x)
    path = save(model, x, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    symbol = refusal(path).partition("\n")[2].split()[0]
    expect_inference(path, model, torch.randn(9, 4), dim={symbol: 9})
    assert "the export assumed" in refusal(path, dim={symbol: 8})


def test_a_branch_that_is_not_taken_sends_back_no_nan(save, x):
    def branches(self, x):
        y = x * self.weight - 9
        return torch.cond(y.sum() > 0, torch.sqrt, torch.square, (y,)).mean()

    model = Applied(branches, weight=nn.Parameter(torch.randn(4)))
    got = run(save(model, x), x, **TRAINING)
    (x * model.weight - 9).square().mean().backward()
    torch.testing.assert_close(got["gradient/weight"].float(), model.weight.grad)


def test_every_refusal_comes_at_once_with_its_module_and_line(save, x):
    class Selects(nn.Module):
        def forward(self, x):
            return x + x.nonzero().sum()

    class Solves(nn.Module):
        def forward(self, x):
            torch.linalg.svdvals(x)
            return x @ torch.linalg.inv(x[:4])

    message = refusal(save(nn.Sequential(*(Selects() for _ in range(5)), Solves()), x))
    assert "aten.nonzero: the shape of its result depends on the values in a tensor" in message
    assert "in 0, 1, 2 and 2 more\n" in message
    assert f"{__file__}:{Selects.forward.__code__.co_firstlineno + 1}: return x + x" in message
    assert "aten.linalg_inv: is not supported\n    in 5\n" in message
    assert "aten.sum" not in message and "aten.matmul" not in message


def test_an_op_that_nothing_needs_is_not_refused(save, x):
    model = Applied(lambda self, x: (torch.linalg.svdvals(x), x.nonzero().sum(), x + 1)[2])
    expect_inference(save(model, x), model, x)


def test_what_a_program_cannot_keep_is_refused(save, x):
    counter = Applied(lambda self, x: x * self.calls.add_(1), calls=torch.tensor(0))
    assert "each call changes calls" in refusal(save(counter, x))

    def clamps(self, x):
        with torch.no_grad():
            self.weight.clamp_(-1, 1)
        return x * self.weight

    path = save(Applied(clamps, weight=nn.Parameter(torch.ones(4))), x)
    assert "changes the trained parameter weight" in refusal(path, loss="mse")

    hidden = Applied(lambda self, x: (torch.einsum("ii->i", x[:4]).zero_(), x + 1)[1])
    assert "writes to a view from einsum" in refusal(save(hidden, x.clone()))

    memory = torch.ones(6)
    first, second = nn.Parameter(memory[:4]), nn.Parameter(memory[2:])
    path = save(Applied(lambda self, x: x * self.a + self.b, a=first, b=second), x)
    assert "a and b share memory" in refusal(path, loss="mse")


def test_ops_go_by_their_modules_paths(save, x):
    block = Applied(lambda self, x: F.gelu(self.fc(x)) @ x.T @ x, fc=nn.Linear(4, 4))
    path = save(nn.Sequential(block, copy.deepcopy(block)), x)
    plan = partita.plan(path, target="cpu", devices=2, shard=["*.fc=((1,1),(2,1))"])
    names = {op["name"] for op in plan.facts["ops"]}
    assert names >= {"0.fc", "0/gelu", "0/matmul", "0/matmul_2", "1.fc", "1/matmul_2"}


def test_a_module_on_the_meta_device_plans_and_does_not_compile(save):
    with torch.device("meta"):
        path = save(nn.Linear(4096, 4096), torch.empty(8, 4096))
    assert partita.plan(path, devices=2, cluster="h100").peak_bytes > 4096 * 4096
    with pytest.raises(partita.Error, match="meta device"):
        Request({"target": "cpu"}).job(compiler.Source(path), builds=True)


def test_pickles_are_never_read_and_damage_is_refused(save, x, tmp_path):
    model = nn.Linear(4, 2)
    path = save(model, x)
    expect_inference(rewritten(path, lambda n, data: b"" if n.endswith(".pt") else data), model, x)

    def pickled(name, data):
        if not name.endswith("weights_config.json"):
            return data
        config = json.loads(data)
        config["config"]["bias"]["use_pickle"] = True
        return json.dumps(config)

    assert "bias is pickled" in refusal(rewritten(path, pickled))
    cut_off = rewritten(path, lambda name, data: data[:4] if "weight_0" in name else data)
    assert "reaches beyond" in refusal(cut_off)
    no_graph = rewritten(path, lambda name, data: None if name.endswith("/model.json") else data)
    assert "holds no exported program" in refusal(no_graph)
    torch.save(model.state_dict(), path)
    assert "is a pickle" in refusal(path)


def test_core_aten_is_covered_but_for_nonzero():
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    packets = [getattr(torch.ops.aten, name[6:], None) for name in names if name[:6] == "aten::"]
    ops = [getattr(packet, one) for packet in packets if packet for one in packet.overloads()]
    core = [op for op in ops if torch.Tag.core in op.tags]
    missing = {op._opname for op in core if not compiler.translates(str(op))}
    assert len(core) > 150
    assert missing == {"nonzero"}
