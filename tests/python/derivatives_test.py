"""Each derivative is right, or is refused in flashmod's own words."""

import pytest
import torch
from support import assert_near, assert_same, dense, inputs, randn
from torch import func
from torch.autograd import forward_ad

import flashmod

sdpa = flashmod.scaled_dot_product_attention
plain = flashmod.load("")


def small(device="cpu"):
    return [each.detach() for each in inputs(device, heads=2, q_len=5)]


def sloped(slopes):
    return lambda s, b, h, q, kv: s + slopes[h] * (kv - q) * (b + 1) / 8


@pytest.mark.parametrize("value", [0.3, 0.0])
@pytest.mark.parametrize("attention", [sdpa, flashmod.flex_attention, plain])
def test_a_learned_scale(device, attention, value):
    qkv, scale = inputs(device), torch.tensor(value, device=device, requires_grad=True)
    assert_same(attention(*qkv, scale=scale), dense(*qkv, scale=scale), [*qkv, scale])


def test_what_cannot_be_learned():
    with pytest.raises(flashmod.ArgumentError, match="expected one number"):
        sdpa(*small(), scale=torch.ones(2))
    with pytest.raises(flashmod.ArgumentError, match="dropout requires a gradient"):
        sdpa(*small(), dropout_p=torch.tensor(0.1, requires_grad=True))


@pytest.mark.parametrize("dual", ["q", "v", "slopes", "scale"])
@pytest.mark.parametrize("grad_mode", [True, False])
def test_forward_mode(dual, grad_mode):
    given = dict(zip("qkv", small(), strict=True), slopes=torch.ones(2), scale=torch.tensor(0.1))

    def run(q, k, v, slopes, scale):
        return flashmod.flex_attention(q, k, v, sloped(slopes), scale=scale)

    expected = run(**given)
    with forward_ad.dual_level(), torch.set_grad_enabled(grad_mode):
        assert_near(run(**given), expected)
        given[dual] = forward_ad.make_dual(given[dual], torch.ones_like(given[dual]))
        with pytest.raises(flashmod.Error, match="forward-mode"):
            run(**given)


def penalty(attention, q):
    (gradient,) = torch.autograd.grad((q * q + attention(q)).sum(), q, create_graph=True)
    gradient.square().sum().backward()


def through_dout(attention, q):
    with forward_ad.dual_level():
        torch.autograd.grad(attention(q), q, forward_ad.make_dual(q.detach(), q.detach()))


REFUSED = {
    "penalty": penalty,
    "dual dout": through_dout,
    "hvp": lambda f, q: torch.autograd.functional.hvp(lambda x: f(x).sum() + x.norm(), q, q),
    "jvp by two vjps": lambda f, q: torch.autograd.functional.jvp(f, q, q),
    "vectorize": lambda f, q: torch.autograd.functional.jacobian(f, q, vectorize=True),
    "func.jvp": lambda f, q: func.jvp(f, (q,), (q,)),
    "func.jacfwd": lambda f, q: func.jacfwd(f)(q),
    "func.hessian": lambda f, q: func.hessian(lambda x: f(x).sum())(q),
    "func.grad twice": lambda f, q: func.grad(lambda y: func.grad(lambda x: f(x).sum())(y).sum())(
        q
    ),
}


@pytest.mark.parametrize("action", REFUSED.values(), ids=REFUSED)
def test_other_derivatives_are_refused(action):
    q, k, v = inputs("cpu", batch=1, heads=1, q_len=2, dim=2)
    with pytest.raises(flashmod.Error, match="flashmod"):
        action(lambda q: sdpa(q, k, v), q)


def test_create_graph_gives_first_derivatives(device):
    qkv = inputs(device)
    found = torch.autograd.grad(sdpa(*qkv).sum(), qkv, create_graph=True)
    for actual, right in zip(found, torch.autograd.grad(dense(*qkv).sum(), qkv), strict=True):
        assert_near(actual, right)


def loss(attention):
    return lambda slopes, q, k, v: attention(q, k, v, sloped(slopes)).float().square().sum()


TRANSFORMS = {
    "grad": lambda f: func.grad(f, (0, 1, 2, 3)),
    "compiled grad": lambda f: torch.compile(func.grad(f, (0, 1)), backend="aot_eager"),
    "functionalize": lambda f: lambda *args: [func.functionalize(f)(*args)],
    "jacrev": lambda f: func.jacrev(lambda *args: f(*args) * args[0], (0, 1)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(device, name):
    arguments = torch.tensor([0.5, -1.0], device=device), *small(device)
    expected = TRANSFORMS[name.removeprefix("compiled ")](loss(dense))(*arguments)
    found = TRANSFORMS[name](loss(flashmod.flex_attention))(*arguments)
    for actual, right in zip(found, expected, strict=False):
        assert_near(actual, right)


@pytest.mark.parametrize("dims", [(None, 0, 0, 0), (1, None, None, None), (0, 2, None, 0)])
def test_vmap_and_gradients_for_each_sample(device, dims):
    shapes = (2,), *[(2, 2, 5, 64)] * 3
    leaves = [
        randn(*(shape if dim is None else (*shape[:dim], 3, *shape[dim:])), device=device)
        for shape, dim in zip(shapes, dims, strict=True)
    ]
    ours, right = loss(flashmod.flex_attention), loss(dense)
    assert_same(func.vmap(ours, dims)(*leaves), func.vmap(right, dims)(*leaves), leaves)
    found, expected = (func.vmap(func.grad(f, (0, 3)), dims)(*leaves) for f in (ours, right))
    for actual, wanted in zip(found, expected, strict=True):
        assert_near(actual, wanted)


def test_dropout_under_vmap():
    q, k, v = small()
    for randomness in "same", "different":
        mapped = func.vmap(lambda q: sdpa(q, k, v, dropout_p=0.5), randomness=randomness)
        assert torch.equal(*mapped(torch.stack([q, q]))) == (randomness == "same")
