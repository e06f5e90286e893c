"""Views, copies, factories, complex numbers, and writes through tensors that share elements."""

import random

import torch
from op_harness import SEED, case, flags, normal, suite, whole
from torch.nn import functional as F

aten = torch.ops.aten
CUBE = normal(3, 4, 5)
MATRIX = normal(4, 6)


def on(operand, *functions, **options):
    return case(lambda x: [function(x) for function in functions], operand, **options)


VIEWS = {
    "reshapes": on(
        CUBE,
        lambda x: (x.view(12, 5), x.reshape(2, -1), x.flatten(1), x.unflatten(1, (2, 2))),
        lambda x: (x[:, None].squeeze(), x.unsqueeze(-1).squeeze((0, 3)), x.ravel()),
        lambda x: (torch.atleast_3d(x[0]), torch.atleast_2d(x[0, 0]), aten.view_copy(x, [5, 12])),
    ),
    "transposes": on(
        CUBE,
        lambda x: (x.permute(2, -3, 1), x.transpose(0, -1), x.mT, x[0].t(), x[0].T, x[0, 0].t()),
        lambda x: (x.movedim(0, -1), x.movedim((0, 2), (1, 0)), x.swapaxes(0, 1)),
    ),
    "expand": on(CUBE, lambda x: x[:, :1].expand(2, -1, 6, -1), lambda x: x[0].expand_as(x)),
    "slices": on(
        CUBE,
        lambda x: (x[1:], x[:, -3:-1], x[..., ::2], x[..., 1:99:3], x[2:1], x[-1], x[:, 2, -2]),
        lambda x: (x.narrow(2, -3, 2), x[..., 4::9], x.narrow_copy(1, 1, 2)),
    ),
    "splits": on(
        CUBE,
        lambda x: (x.split(2, -1), x.split([1, 0, 3], 1), x.chunk(2), x.unbind(1)),
        lambda x: (x.tensor_split(3, 2), x.tensor_split([3, 1, -1], 2), x.hsplit(2)),
        lambda x: (x.vsplit([1]), x.dsplit([2, 9])),
    ),
    "diagonals": on(
        CUBE,
        lambda x: (x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-2, 1, 2), x.diagonal(7)),
        lambda x: (x[0].diag(1), x[0, 0].diag(-1), x.diag_embed(1, 0, 2), x[0, :2].diagflat()),
    ),
    "unfold": on(CUBE, lambda x: (x.unfold(2, 3, 1), x.unfold(1, 2, 2), x.unfold(0, 2, 5))),
    "as_strided sees the memory": on(
        CUBE,
        lambda x: x.as_strided((4, 3), (7, 2), 5),
        lambda x: x[1:].as_strided((2, 6), (3, 1)),
        lambda x: (x.mT * 2).as_strided((5, 2), (1, 20)),
    ),
    "scatters of slices": on(
        CUBE,
        lambda x: x.slice_scatter(x[..., :2].exp(), 2, 1, 5, 3),
        lambda x: x.select_scatter(x[0, 0].expand(3, 5) * 2, 1, -1),
        lambda x: x.diagonal_scatter(x[:, 0, :3] * 3, 2, 1, 2),
    ),
}

COPIES = {
    "cat": on(
        CUBE,
        lambda x: torch.cat([x, torch.zeros(0), x[:, :1], (x > 0).long()], -2),
        lambda x: (torch.stack([x, -x], -1), torch.hstack([x[0, 0], x[1, 1]])),
        lambda x: (torch.vstack([x[0, 0], x[1]]), torch.dstack([x[0, 0], x[1, 1]])),
        lambda x: torch.column_stack([x[0, :, 0], x[1]]),
    ),
    "flip, roll and rot90": on(
        CUBE,
        lambda x: (x.flip(0, -1), x.fliplr(), x.roll(7), x.roll((1, -6), (0, 2)), x.roll(4, 1)),
        lambda x: [x.rot90(turns, (2, 0)) for turns in (1, 2, -1)],
    ),
    "repeat": on(MATRIX, lambda x: (x.repeat(2, 1, 3), x[:1].repeat(3, 2), x.tile((2,)))),
    "shuffles": on(
        normal(2, 8, 2, 4),
        lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 4)),
    ),
    "grids": on(
        MATRIX,
        lambda x: torch.meshgrid(x[0], x[:, 0], x[1, :2], indexing="xy"),
        lambda x: torch.broadcast_tensors(x[0], x[:, :1]),
    ),
    "triangles": on(CUBE, lambda x: (x.tril(), x.triu(1), x.tril(-2), (x > 0).triu(-9))),
    "casts": on(
        MATRIX * 50,
        lambda x: (x.long(), x.bool(), x.long().to(torch.uint8), x.int().type_as(x)),
        lambda x: x.detach().bfloat16().float(),
    ),
    "casts of flags": on(flags(5), lambda x: (x.float(), x.int()), gradients=False),
}

SOURCES = {
    "fills": on(
        MATRIX,
        lambda x: (torch.ones(2, 3), x.new_zeros(4), torch.full_like(x, 2.5), x.new_full((2,), -3)),
        lambda x: (torch.full((2,), 2**60 + 1), torch.ones_like(x, dtype=torch.bool)),
        lambda x: (torch.scalar_tensor(-torch.inf), torch.tensor([[1.5, 2]]) * x[0, 0]),
    ),
    "ranges": on(
        MATRIX,
        lambda x: (torch.arange(5), torch.arange(9, -4, -3), torch.arange(0.5, 2, 0.1)),
        lambda x: (torch.linspace(-1, 2, 7), torch.linspace(3, 9, 1), torch.logspace(0, 2, 4, 3)),
        lambda x: (torch.linspace(0, 10, 4, dtype=torch.long), torch.eye(3, 4)),
        lambda x: (torch.tril_indices(3, 4, -1), torch.triu_indices(4, 3, 1)),
    ),
}


def writes_through_views(x):
    y = x * 1
    row, corner = y[1], y.t()[2:, :2]
    y[:, 1::2] += x[:, :3]
    y.view(2, 12)[1, 3:7] = x[0, :4].sin()
    y.diagonal(1).mul_(3)
    y.narrow(1, 4, 2).zero_()
    y.unfold(1, 3, 3)[0].neg_()
    corner.add_(1)
    y[3, 0] = 7
    return y, row, corner


def writes_only_to_what_is_shared(x):
    y = x * 1
    before = y.clone()
    y.t().reshape(-1).zero_()
    y.t().contiguous().zero_()
    y.to(torch.float32, copy=True).zero_()
    y[:, :3].flatten().zero_()
    y.reshape(-1)[:2].mul_(2)
    y[:, :4].reshape(4, 2, 2)[2].add_(5)
    y.contiguous()[3].sub_(1)
    first = y[0]
    y.float().mul_(1.5)
    F.dropout(y, 0.5, training=False).add_(0.25)
    return y, before, first


def in_place_ops_keep_their_types(x, counts):
    y, z, mask = x * 1, counts.to(torch.uint8), counts > 2
    y.add_(counts).clamp_(max=3).unsqueeze_(0).transpose_(1, 2)
    z += 254
    mask &= counts < 5
    mask |= counts == 0
    out = torch.empty(4, 6)
    torch.mul(x.detach(), 2, out=out)
    return y, z, mask, out, torch.zeros(4, 6, dtype=torch.long).copy_(x[0] * 3)


def unrecorded_writes_keep_the_gradient(x):
    y, z = x.sin(), x.cos()
    y.detach().mul_(3)
    with torch.no_grad():
        z[1:].add_(x[0] * 4)
        fixed = x.exp()
        with torch.enable_grad():
            free = x.tanh()
    w = (x * 2).detach()
    w += x
    return y * y, z * z, fixed * x, free, w * w


def places_from_tensors(x, at):
    y = x * 1
    y[at[0]] += 2
    y.select(1, at[1].item()).zero_()
    y.as_strided((2, 2), (9, 2), 1).mul_(3)
    return y, x[:, at[1]]


def a_loop_fills_a_tensor(x):
    y = torch.zeros(4, 12)
    for step in range(12):
        y[:, step] = (y[:, step - 1].clone() + x[:, step % 6]).tanh()
    return y


def numbers_from_tensors(x):
    count = torch.tensor([1, 2]).sum().item()
    return x[:count].sum(0), x / ((x > 0).sum().item() + 1), x * (x.max().item() * 0.5)


def empty_tensors(x):
    nothing = x[:0].exp() + 1
    y = x * 1
    y[2:2] = 5
    return torch.cat([nothing, y]), nothing.sum(), nothing


WRITES = {
    "writes through views": case(writes_through_views, MATRIX),
    "writes only to what is shared": case(writes_only_to_what_is_shared, MATRIX),
    "in-place ops keep their types": case(in_place_ops_keep_their_types, MATRIX, whole(0, 7, 4, 6)),
    "unrecorded writes keep the gradient": case(unrecorded_writes_keep_the_gradient, MATRIX),
    "places from tensors": case(
        places_from_tensors, MATRIX, torch.tensor([2, -2]), gradients=False
    ),
    "a loop fills a tensor": case(a_loop_fills_a_tensor, MATRIX),
    "numbers from tensors": case(numbers_from_tensors, MATRIX),
    "empty tensors": case(empty_tensors, MATRIX),
}


def rotary(x):
    with torch.no_grad():
        turns = torch.polar(torch.ones(4, 3), torch.arange(12.0).view(4, 3))
    pairs = torch.view_as_complex(x.reshape(4, 3, 2))
    return torch.view_as_real(pairs * turns[None, :].to(x.device)).flatten(2)


def complex_arithmetic(x):
    a, b = torch.complex(x[:, :3], x[:, 3:]), torch.exp(1j * x[0, :3] + x[1, :3])
    c = torch.zeros(4, 4, dtype=torch.cfloat)
    c[:, 1:] = a / b - a.conj() * (2 - 3j)
    c[0] *= c[1].clone()
    c.imag[2] += 1
    both = torch.cat([c @ a, x[:1, :3].to(torch.cfloat), torch.einsum("ij,j->i", a, b)[None, 1:]])
    return both.real, both.sum(0).imag, (c / 2).abs(), c.angle()


class SpectralLayer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(3, dtype=torch.cfloat))
        self.shift = torch.randn(4, 1, dtype=torch.cfloat)

    def forward(self, x):
        return torch.fft.irfft(torch.fft.rfft(x)[:, :3] * self.weight + self.shift, n=6)


def pairs(transform, **options):
    return lambda x: torch.view_as_real(transform(x, **options))


fft = torch.fft
COMPLEX = {
    "rotary embeddings": case(rotary, MATRIX),
    "complex arithmetic": case(complex_arithmetic, MATRIX, tolerance=1e-4),
    "complex weights": case(SpectralLayer(), MATRIX),
    "Fourier transforms": on(
        CUBE,
        pairs(fft.fft, n=7, dim=1),
        pairs(fft.ifft2, norm="ortho"),
        pairs(fft.fftn, s=(2, 6), norm="forward"),
        pairs(fft.rfft, n=4),
        pairs(fft.rfftn),
        lambda x: fft.irfft(fft.fft(x), n=7, norm="forward"),
        lambda x: fft.irfft2(fft.ifft(x), dim=(2, 1)),
        lambda x: aten._fft_c2r(aten._fft_r2c(x, [0, 1], 1, True), [0, 1], 2, 4),
        lambda x: aten._fft_c2c(x + 0j, [2], 0, False).imag,
    ),
}

STEPS = [
    lambda x, n: x.transpose(n % x.ndim, -1),
    lambda x, n: x.narrow(n % x.ndim, 1, x.shape[n % x.ndim] - 1),
    lambda x, n: x[..., n % 2 :: 1 + n % 3],
    lambda x, n: x.select(n % x.ndim, -1).unsqueeze(0),
    lambda x, n: x.reshape(-1),
    lambda x, n: x.reshape(2 + n % 2, -1),
    lambda x, n: x.contiguous(),
    lambda x, n: x.diagonal(n % 3 - 1),
    lambda x, n: x.flip(0),
    lambda x, n: x.mul_(-1.5),
    lambda x, n: x.add_(x.mean() + n),
    lambda x, n: x.copy_(x.roll(1)),
    lambda x, n: x.masked_fill_(torch.arange(x.shape[-1]) % 2 == 0, n),
]


def random_aliasing(seed):
    """Each step takes an earlier tensor. Steps that PyTorch refuses, or that leave nothing, go."""

    def run(steps, x):
        tensors = [x * 1]
        for step, at, number in steps:
            tensors.append(step(tensors[at], number))
        return tensors

    draw, steps = random.Random(seed), []
    while len(steps) < 12:
        longer = [*steps, (draw.choice(STEPS), draw.randint(0, len(steps)), draw.randrange(6))]
        try:
            steps = longer if run(longer, CUBE)[-1].numel() > 1 else steps
        except (IndexError, RuntimeError):
            continue
    return case(lambda x: run(steps, x), CUBE, tolerance=1e-4)


RANDOM = {f"random aliasing {at}": random_aliasing(100 * SEED + at) for at in range(8)}

test_op = suite(VIEWS | COPIES | SOURCES | WRITES | COMPLEX | RANDOM)
