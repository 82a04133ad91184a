"""Loaded mods: bindings, autograd, packed and paged calls, and PyTorch's settings."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import EXAMPLES, assert_near, assert_same, dense, inputs, ints, randn, with_gradients
from torch.utils.checkpoint import checkpoint

import flashmod
from flashmod import Extent

LEARNED = """
window: int = 7
table: f32[H, _]
sinks: f32[H]
def mask_mod(b, h, q, kv): return 0 <= q - kv < window
def score_mod(score, b, h, q, kv): return score + table[h, q - kv]
def sink_mod(b, h, q): return sinks[h]
"""
causal = flashmod.load(EXAMPLES / "causal.mod")
plain = flashmod.load("")


def is_causal(b, h, q, kv):
    return kv <= q


@pytest.mark.parametrize("window", [None, 3])
def test_parameters_tensors_and_their_gradients(device, window):
    q, k, v = inputs(device, kv_heads=2)
    table, sinks = randn(4, 19, device=device), randn(4, device=device)
    given = {} if window is None else {"window": window}
    out = flashmod.load(LEARNED)(q, k, v, table=table, sinks=sinks, scale=0.2, **given)
    expected = dense(
        *(q, k, v),
        lambda score, b, h, q, kv: score + table.double()[h, q - kv],
        lambda b, h, q, kv: (kv <= q) & (q - kv < (window or 7)),
        sinks=sinks,
        scale=0.2,
    )
    assert_same(out, expected, [q, k, v, table, sinks])


def test_a_warm_call_takes_new_addresses_and_values(device):
    mod = flashmod.load("w: int\ndef mask_mod(b, h, q, kv): return abs(q - kv) < w")
    for w in 2, 9, 2:
        q, k, v = inputs(device)
        expected = dense(q, k, v, mask_mod=lambda b, h, q, kv, w=w: (q - kv).abs() < w)
        with torch.no_grad():
            assert_near(mod(q, k, v, w=w), expected)


def test_a_misaligned_view_of_a_known_shape(device):
    memory = randn(2 * 19 * 64 + 1, device=device).detach()
    for q in memory[:-1].view(1, 2, 19, 64), memory[1:].view(1, 2, 19, 64):
        assert_near(plain(q, q, q), dense(q, q, q))


def test_lse_has_a_gradient(device):
    q, k, v = inputs(device)
    _, lse = causal(q, k, v, return_lse=True)
    assert_same(lse, dense(q, k, v, mask_mod=is_causal, with_lse=True)[1], [q, k])


def test_fused_projections_keep_their_layout(device):
    qkv = randn(2, 19, 3, 4, 64, device=device)
    q, k, v = qkv.permute(2, 0, 3, 1, 4)
    out = causal(q, k, v)
    assert out.transpose(1, 2).is_contiguous()
    assert_same(out.sum(), dense(q, k, v, mask_mod=is_causal).sum(), [qkv])


def test_other_value_dims_no_queries_and_a_zero_scale():
    q, k, _ = inputs("cpu")
    v = randn(2, 4, 19, 24)
    assert_same(plain(q, k, v, scale=0.0), dense(q, k, v, scale=0.0), [q, k, v])
    assert_same(plain(q[:, :, :0], k, v), dense(q[:, :, :0], k, v), [k, v])


def test_packed_sequences(device):
    bounds = [0, 5, 5, 23, 30]
    q, k, v = (randn(30, 4, 64, device=device) for _ in range(3))
    extent = Extent(starts=ints(bounds, device), max_length=18)
    out = causal(q, k, v, queries=extent, keys=extent)
    parts = (each.transpose(0, 1)[None].tensor_split(bounds[1:-1], 2) for each in (q, k, v))
    expected = torch.cat([dense(*part, mask_mod=is_causal) for part in zip(*parts, strict=True)], 2)
    assert_same(out, expected[0].transpose(0, 1), [q, k, v])


def test_packed_rows_in_no_sequence_give_zeros():
    rows, extent = randn(9, 4, 64), Extent(starts=ints([0, 5], "cpu"))
    torch.use_deterministic_algorithms(True)  # which fills new memory with NaN
    try:
        out, gradient = with_gradients(
            causal(rows, rows, rows, queries=extent, keys=extent), [rows]
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert not out[5:].any()
    assert not gradient[5:].any()


@torch.no_grad()
def test_a_paged_decode_step(device):
    q, k, v = inputs(device, kv_heads=2, q_len=1, kv_len=48)
    table, lengths = ints([[4, 0, 2], [5, 1, 3]], device), ints([48, 21], device)
    order = table.flatten().argsort()
    pools = (each.unflatten(2, (3, 16)).transpose(1, 2).flatten(0, 1)[order] for each in (k, v))
    out = causal(q, *pools, page_table=table, keys=Extent(lengths=lengths), queries_at_end=True)
    assert_near(out, dense(q, k, v, mask_mod=lambda b, h, q, kv: kv < lengths[b]))


def test_positions(device):
    q, k, v = inputs(device, q_len=4, kv_len=19)
    starts = ints([3, 11], device)
    out = causal(q, k, v, queries=Extent(position=starts))
    assert_same(out, dense(q, k, v, mask_mod=lambda b, h, q, kv: kv <= q + starts[b]), [q, k, v])


def test_autocast(device):
    q, k, v = (each.detach().float().requires_grad_() for each in inputs(device))
    with torch.autocast(device, torch.bfloat16):
        out = causal(q, k, v)
    assert torch.equal(out, causal(q.bfloat16(), k.bfloat16(), v.bfloat16()))
    assert with_gradients(out, [q])[1].dtype == torch.float32


def test_dropout_follows_the_seed_and_survives_a_checkpoint(device):
    q, k, v = inputs(device)

    def run(function):
        torch.manual_seed(5)
        return with_gradients(function(q, k, v), [q, k, v])

    def dropped(*tensors):
        return plain(*tensors, dropout=0.25)

    first = run(dropped)
    assert not torch.equal(first[0], dropped(q, k, v))
    again = run(lambda *tensors: checkpoint(dropped, *tensors, use_reentrant=False))
    assert torch.equal(again[0], first[0])
    for actual, expected in zip(again, first, strict=True):
        assert_near(actual, expected)
    identity = torch.eye(19, 64).to(v).expand_as(v).contiguous()
    assert 0.2 < (dropped(q, k, identity)[..., :19] == 0).float().mean() < 0.3


def test_the_deterministic_setting_reaches_the_library(device):
    mod = flashmod.load("# deterministic")
    q, k, v = inputs(device, batch=1, q_len=40 if device == "cpu" else 2000)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (with_gradients(mod(q, k, v), [q, k, v]) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(map(torch.equal, first, second))
    calls = [launch.call for launch in mod._program.launches.values()]
    assert {call.gradients.contents.flags for call in calls if call.gradients} == {1}


def test_threads_share_a_mod():
    problems = [[each.detach() for each in inputs("cpu")] for _ in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda problem: causal(*problem), problems))
    assert all(torch.equal(out, causal(*p)) for out, p in zip(results, problems, strict=True))


def test_copies_defines_and_names_that_are_also_options():
    source = "K = 1.0\nscale: float\ndef score_mod(s, b, h, q, kv): return s * scale * K"
    mod = flashmod.load(source, defines={"K": 3})
    q, k, v = inputs("cpu")
    with pytest.raises(flashmod.ArgumentError, match=r"mod\.bind\(scale="):
        mod(q, k, v, scale=2.0)
    for twin in copy.deepcopy(mod), pickle.loads(pickle.dumps(mod)):
        assert_near(twin.bind(scale=2.0)(q, k, v, scale=0.01), dense(q, k, v, scale=0.06))


def test_saving_says_that_defines_are_left_out(tmp_path):
    mod = flashmod.load(EXAMPLES / "softcap.mod", defines={"CAP": 2.0})
    with pytest.warns(UserWarning, match=r"lacks the defines CAP=2\.0"):
        mod.save(tmp_path / "saved.mod")
    assert (tmp_path / "saved.mod").read_text() == mod.source


def test_pinning_a_kernel_and_learning_which_ran(device):
    qkv = inputs(device)
    pinned = causal.pin(backend="portable", arch=80, config=2).pin(backward_config=1)
    with flashmod.record_kernels() as kernels:
        assert_same(pickle.loads(pickle.dumps(pinned))(*qkv), dense(*qkv, None, is_causal), qkv)
    causal(*qkv)
    assert [each.is_backward for each in kernels] == [False, True]
    assert {each.backend for each in kernels} == {"cpu" if device == "cpu" else "portable"}
    if device == "cuda":
        assert [(each.arch, each.config) for each in kernels] == [(80, 2), (80, 1)]
        assert kernels[0].label.startswith("portable sm_80")
    with pytest.raises(flashmod.ArgumentError, match="config is -1"):
        causal.pin(config=-1)


def test_no_new_option_takes_a_name_from_the_mods():
    options = "scale dropout return_lse queries keys page_table queries_at_end sink split_keys"
    assert list(flashmod.Mod.__call__.__kwdefaults__) == options.split()


def test_faults_in_a_file(tmp_path):
    path = tmp_path / "bad.mod"
    path.write_text("def mask_mod(b, h, q, kv):\n    return q > widow\n", encoding="utf-16")
    with pytest.raises(flashmod.SourceError, match=r"bad\.mod:2:16: error"):
        flashmod.load(path)
    for encoding in "latin-1", "utf-16", "utf-8-sig":
        path.write_text("# größe\nA = 3\n", encoding=encoding)
        assert flashmod.load(path).source.endswith("e\nA = 3\n")
    with pytest.warns(UserWarning, match="(?s)unused.*mask_mod"):
        flashmod.load(
            "def unused(b, h, q, kv): return q > 1\ndef score_mod(s, q, kv, b, h): return s"
        )
    with pytest.raises(FileNotFoundError):
        flashmod.load("missing.mod")
    with pytest.warns(UserWarning, match="mask_mod"):
        flashmod.load("def mask_mdo(b, h, q, kv): return q > kv")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"windw": 3}, "did you mean 'window'"),
        ({"window": 2.5}, "'window' must be a whole number"),
        ({"window": "wide"}, "window cannot be 'wide'"),
        ({"sinks": torch.zeros(5)}, "tensor 'sinks' has size 5"),
        ({"sinks": torch.zeros(4, device="meta")}, "'sinks' is on meta, but q is on cpu"),
        ({"keys": Extent(lengths=torch.tensor([1, 2]))}, "keys.lengths is torch.int64"),
        ({"keys": Extent(lengths=ints([1], "cpu"))}, r"expected torch.int32 of shape \[2\]"),
        ({"keys": Extent(lengths=ints([1] * 4, "cpu")[::2])}, "keys.lengths must be contiguous"),
        ({"queries": Extent(position=1 << 32)}, "queries.position cannot be 4294967296"),
        ({"dropout": 1.5}, "probability"),
    ],
)
def test_a_bad_call_is_refused_and_harms_no_later_one(keywords, message):
    mod = flashmod.load(LEARNED).bind(table=torch.ones(4, 19), sinks=torch.ones(4), window=5)
    q, k, v = inputs("cpu")
    before = mod(q, k, v)
    for _ in range(2):
        with pytest.raises(flashmod.ArgumentError, match=message):
            mod(q, k, v, **keywords)
    assert torch.equal(mod(q, k, v), before)


def test_bad_inputs():
    q, k, v = inputs("cpu")
    with pytest.raises(flashmod.ArgumentError, match=r"q is torch\.float64"):
        plain(q.double(), k.double(), v.double())
    with pytest.raises(flashmod.ArgumentError, match="q has rank 3"):
        plain(q[0], k[0], v[0])
