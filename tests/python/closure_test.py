"""A fresh closure is recognised without a trace, and never mistaken for one that differs."""

import functools
import gc
import math
import sys
import types
import weakref

import numpy
import pytest
import torch
from support import assert_near, assert_same, dense, inputs, randn

import flashmod
from flashmod import _trace

SLOPE = 0.0
HERE = sys.modules[__name__]


@pytest.fixture
def traces(monkeypatch):
    """The text of each trace that is made."""
    texts, bound = [], _trace.bound
    monkeypatch.setattr(_trace, "_replays", {})
    monkeypatch.setattr(_trace, "bound", lambda w: texts.append(w.text()) or bound(w))
    return texts


def check(score_mod):
    qkv = inputs("cpu", batch=1, heads=2, q_len=9, dim=8)
    assert_near(flashmod.flex_attention(*qkv, score_mod), dense(*qkv, score_mod))


class Settings:
    slope = 0.0

    @property
    def doubled(self):
        return 2 * self.slope

    def __call__(self, s, b, h, q, kv):
        return s + self.doubled * kv

    def method(self, s, b, h, q, kv):
        return s - self.slope * kv


SETTINGS = Settings()


def with_global(x):
    HERE.SLOPE = x
    return lambda s, b, h, q, kv: s + SLOPE * kv


def with_module(x):
    HERE.SLOPE = x
    return lambda s, b, h, q, kv: s + HERE.SLOPE * kv


def with_class(x):
    Settings.slope = x
    return lambda s, b, h, q, kv: s + Settings.slope * kv


def with_object(x):
    SETTINGS.slope = x
    return SETTINGS


def nested(x):
    def times(kv):
        return (lambda: x * kv)()

    return lambda s, b, h, q, kv: s + times(kv)


def holding(value, use):
    return lambda s, b, h, q, kv: s + use(value, kv)


LIFTED = {
    "cell": lambda x: lambda s, b, h, q, kv: s + x * kv,
    "default": lambda x: lambda s, b, h, q, kv, x=x: s + x * kv,
    "keyword": lambda x: lambda s, b, h, q, kv, *, x=x: s + x * kv,
    "partial": lambda x: functools.partial(lambda s, b, h, q, kv, x: s + x * kv, x=x),
    "global": with_global,
    "module": with_module,
    "class": with_class,
    "callable": with_object,
    "method": lambda x: with_object(x).method,
    "nested": nested,
    "arithmetic": lambda x: lambda s, b, h, q, kv: s + (1 - x / 3) ** 2 * math.log(x + 1) * kv,
    "containers": lambda x: holding({"a": [(1, x)]}, lambda d, kv: d["a"][0][1] * kv),
    "attribute": lambda x: holding(types.SimpleNamespace(x=x), lambda o, kv: o.x * kv),
    "tensor": lambda x: holding(torch.rand(int(9 + 9 * x)), lambda t, kv: t[kv]),
    "derived tensor": lambda x: holding(torch.rand(9), lambda t, kv: (t * x).exp()[kv]),
    "size": lambda x: holding(torch.rand(int(9 * x)), lambda t, kv: t[kv % t.shape[0]]),
    "item": lambda x: holding(torch.tensor(x), lambda t, kv: t.item() * kv),
    "new tensor": lambda x: lambda s, b, h, q, kv: s + torch.tensor([x, -x])[h] * kv,
    "embedding": lambda x: holding(torch.nn.Embedding(9, 1), lambda e, kv: e(kv)[..., 0]),
}


@pytest.mark.parametrize("make", LIFTED.values(), ids=LIFTED)
def test_new_values_need_no_trace(make, traces):
    check(make(0.25))
    traces.clear()
    for x in 0.5, 0.875, 0.25:
        check(make(x))
    assert not traces


def recursive(n):
    def power(x, n):
        return x * power(x, n - 1) if n else 1

    return lambda s, b, h, q, kv: s + power(kv / 9, n)


def imports_inside(n):
    HERE.SLOPE = n

    def score_mod(s, b, h, q, kv):
        import closure_test

        return s + closure_test.SLOPE * kv

    return score_mod


def aliased(n):
    first = torch.rand(9)
    second = first if n == 1 else torch.rand(9)
    return lambda s, b, h, q, kv: s + first[kv] * 3 - second[kv]


def tagged(thing, n):
    if n > 1:
        thing.tag = n
    return holding(thing, lambda thing, kv: getattr(thing, "tag", 0) * kv)


RESHAPED = {
    "function's attribute": lambda n: tagged(lambda: None, n),
    "tensor's attribute": lambda n: tagged(torch.ones(1), n + 1),
    "branch": lambda n: lambda s, b, h, q, kv: s + kv if n > 1 else s - kv,
    "loop": lambda n: lambda s, b, h, q, kv: s + sum(kv % (i + 2) for i in range(n)),
    "none": lambda n: holding(None if n == 2 else n, lambda x, kv: 0 if x is None else kv / x),
    "text": lambda n: holding("abc"[n - 1], lambda x, kv: kv * (x == "b")),
    "type": lambda n: holding([3, 3.0, True][n - 1], lambda x, kv: (kv * x).to(kv.dtype) // 2),
    "type()": lambda n: holding([3, 3.0, 2][n - 1], lambda x, kv: kv * (type(x) is int)),
    "isinstance": lambda n: holding([3, 3.0, 2][n - 1], lambda x, kv: kv * isinstance(x, int)),
    "function": lambda n: holding([torch.sin, torch.cos, abs][n - 1], lambda f, kv: f(kv)),
    "length": lambda n: holding([0.1] * n, lambda xs, kv: sum(xs) * kv),
    "dtype": lambda n: holding(
        torch.arange(9) / 2 if n > 1 else torch.arange(9), lambda t, j: t[j]
    ),
    "width": lambda n: holding(torch.rand(9, n), lambda t, kv: t[kv].sum(-1)),
    "contents": lambda n: holding(torch.tensor(n), lambda t, kv: kv if t > 1 else -kv),
    "missing": lambda n: holding(
        types.SimpleNamespace(**{"x" * n: 2}), lambda o, kv: getattr(o, "xx", 0) * kv
    ),
    "huge": lambda n: holding(7 << (16 * n), lambda x, kv: (kv + x) % 5),
    "infinite": lambda n: holding(
        [1.0, -math.inf, 2.0][n - 1], lambda x, j: torch.where(j > 3, x, 0)
    ),
    "numpy": lambda n: holding(numpy.arange(n + 1.0), lambda a, kv: kv * a[-1] / numpy.sqrt(n)),
    "many": lambda n: holding([n / 500] * 500, lambda xs, kv: sum(x * kv for x in xs)),
    "recursive": recursive,
    "import": imports_inside,
    "alias": aliased,
}


@pytest.mark.parametrize("make", RESHAPED.values(), ids=RESHAPED)
def test_a_change_of_meaning_is_noticed(make, traces):
    for n in 1, 2, 3, 1, 2:
        check(make(n))


def test_each_branch_is_traced_once(traces):
    for n in 1, 2:
        check(RESHAPED["branch"](n))
    traces.clear()
    for n in 0, 5, 1, 2:
        check(RESHAPED["branch"](n))
    assert not traces


def test_a_models_parameters_get_gradients_on_every_call():
    model = torch.nn.Module()
    model.log_gain = torch.nn.Parameter(torch.tensor(0.3))
    for _ in range(2):
        model.slopes = torch.nn.Parameter(randn(4).detach())
        qkv = inputs("cpu")

        def score_mod(s, b, h, q, kv):
            return s * model.log_gain.exp() + model.slopes.tanh()[h] * (kv - q)

        out = flashmod.flex_attention(*qkv, score_mod)
        assert_same(out, dense(*qkv, score_mod), [*qkv, *model.parameters()])


def test_grad_modes_inside_and_outside_a_mod():
    slopes, qkv = randn(4), inputs("cpu")

    def score_mod(s, b, h, q, kv):
        with torch.no_grad():
            frozen = slopes.tanh()
        return s + (frozen[h] + slopes[h]) * kv

    for outside in torch.inference_mode, torch.no_grad:
        with outside():
            assert_near(flashmod.flex_attention(*qkv, score_mod), dense(*qkv, score_mod))
            assert not torch.is_grad_enabled()
    assert_same(flashmod.flex_attention(*qkv, score_mod), dense(*qkv, score_mod), [slopes])


def test_nothing_captured_is_kept_alive():
    table = torch.rand(9)
    check(holding(table, lambda t, kv: t[kv]))
    reference = weakref.ref(table)
    del table
    gc.collect()
    assert reference() is None
