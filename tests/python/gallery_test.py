"""Each example mod against its paper's definition, written on whole matrices in plain PyTorch.

A version takes scores [B, H, N, N] and gives weights. Beside it are the mod's small settings.
"""

import itertools
import math

import pytest
import torch
from support import EXAMPLES, ROOT, assert_same, inputs

import flashmod

B, H, N = 2, 4, 200
ALL = torch.ones(N, N, dtype=torch.bool)
CAUSAL = ALL.tril()
AT = torch.arange(N)
VERSIONS = {}


def version(defines=None, **bindings):
    """A binding that is callable makes a tensor."""

    def register(weights):
        VERSIONS[weights.__name__] = weights, defines, bindings

    return register


def softmax(scores, kept=ALL):
    kept = kept.expand_as(scores)
    return scores.masked_fill(~kept & kept.any(-1, keepdim=True), -math.inf).softmax(-1) * kept


def recent(width):
    return CAUSAL.triu(1 - width)


def blown_up(blocks, size):
    return blocks.repeat_interleave(size, -1).repeat_interleave(size, -2)[..., :N, :N]


def neighbours(size, width):
    """A window that slides inwards at the edges, and so keeps its width."""
    kept = torch.zeros(size, size, dtype=torch.bool)
    for i in range(size):
        first = min(max(i - width // 2, 0), size - width)
        kept[i, first : first + width] = True
    return kept


def ints(values):
    return lambda: torch.tensor(values, dtype=torch.int32)


def learned(*shape):
    return lambda: torch.randn(shape).requires_grad_()


@version()
def dense(s):
    return s.softmax(-1)


@version()
def causal(s):
    return softmax(s, CAUSAL)


@version(prefix=70)
def prefix_lm(s, prefix):
    kept = CAUSAL.clone()
    kept[:prefix, :prefix] = True
    return softmax(s, kept)


@version(doc=ints([0] * 30 + [1] * 101 + [2] * 69))
def document(s, doc):
    return softmax(s, torch.block_diag(*(CAUSAL[:n, :n] for n in doc.bincount())))


@version(pads=lambda: torch.rand(B, N) < 0.3)
def key_padding(s, pads):
    return softmax(s, ~pads[:, None, None])


@version(lengths=ints([N, 77]))
def padding(s, lengths):
    is_valid = lengths[:, None, None] > AT
    return softmax(s, is_valid[..., None] & is_valid[..., None, :])


@version(window=37)
def window(s, window):
    return softmax(s, recent(window))


@version(first=4, window=37)
def streaming_llm(s, first, window):
    kept = recent(window)
    kept[:, :first] = CAUSAL[:, :first]
    return softmax(s, kept)


@version({"WINDOWS": [8, 16, 32, 64]})
def mswa(s):
    return softmax(s, torch.stack([recent(8 << h) for h in range(H)]))


@version({"CAP": 2.0}, window=37)
def gemma2(s, window):
    return softmax(2 * (s / 2).tanh(), recent(window))


@version(window=37, sinks=learned(H))
def sinks(s, window, sinks):
    weights = s.exp() * recent(window)
    return weights / (weights.sum(-1, keepdim=True) + sinks.exp()[:, None, None])


@version({"STRIDE": 14})
def strided(s):
    kept = recent(15)
    for back in range(0, N, 14):
        kept.diagonal(-back)[:] = True
    return softmax(s, kept)


@version(radius=20, global_tokens=3)
def longformer(s, radius, global_tokens):
    kept = ALL.tril(radius).triu(-radius)
    kept[:global_tokens] = kept[:, :global_tokens] = True
    return softmax(s, kept)


@version({"BLOCK": 16}, draws=lambda: torch.randint(1000, (H, 13, 3), dtype=torch.int32))
def bigbird(s, draws):
    blocks = ALL[:13, :13].tril(1).triu(-1).repeat(H, 1, 1)
    blocks[:, :2] = blocks[:, :, :2] = True
    return softmax(s, blown_up(blocks.scatter(-1, draws.long() % 13, True), 16))


@version({"BLOCK": 16}, blocks=lambda: torch.rand(B, H, 13, 13) < 0.3)
def block_sparse(s, blocks):
    return softmax(s, CAUSAL & blown_up(blocks | torch.eye(13, dtype=torch.bool), 16))


@version({"SIDE": 15, "RADIUS": 2})
def natten(s):
    return softmax(s, torch.kron(neighbours(15, 5), neighbours(15, 5))[:N, :N])


@version({"HEIGHT": 5, "WIDTH": 8, "FRAMES_AWAY": 1, "RADIUS": 1})
def video(s):
    return softmax(s, torch.kron(neighbours(5, 3), torch.kron(neighbours(5, 3), neighbours(8, 3))))


@version({"TILE": 2, "DEPTH": 4, "HEIGHT": 5, "WIDTH": 5})
def sliding_tile(s):
    tiles = torch.kron(neighbours(4, 3), torch.kron(neighbours(5, 3), neighbours(5, 3)))
    return softmax(s, blown_up(tiles, 2))


@version(patches=20, images=ints([[0, 30, 50, 190], [7, 60, 100, 150]]))
def transfusion(s, patches, images):
    kept = CAUSAL.repeat(B, 1, 1, 1)
    for b, image in itertools.product(range(B), range(4)):
        span = slice(images[b, image], images[b, image] + patches)
        kept[b, 0, span, span] = True
    return softmax(s, kept)


@version({"BLOCK": 10})
def block_diffusion(s):
    same, up_to = torch.eye(10, dtype=torch.bool), CAUSAL[:10, :10]
    noisy, clean = torch.hstack([same, up_to & ~same]), torch.hstack([same & False, up_to])
    return softmax(s, blown_up(torch.vstack([noisy, clean]), 10))


@version()
def alibi(s):
    slopes = torch.tensor([1 / 4, 1 / 16, 1 / 64, 1 / 256])
    return softmax(s + slopes[:, None, None] * AT, CAUSAL)


@version(table=learned(H, 2 * N - 1))
def relative_bias(s, table):
    return softmax(s + table.unfold(1, N, 1).flip(1))


@version(table=learned(32, H))
def t5(s, table):
    distance = (AT[:, None] - AT).abs()
    far = (8 + 8 * (distance.clamp(min=8) / 8).log2() / math.log2(128 / 8)).long().clamp(max=15)
    buckets = torch.where(distance < 8, distance, far) + 16 * ~CAUSAL
    return softmax(s + table[buckets].permute(2, 0, 1))


@version(decay=lambda: (torch.randn(B, H, N) + 4).sigmoid().log().cumsum(-1).requires_grad_())
def forgetting(s, decay):
    gates = decay.double().diff(prepend=torch.zeros(B, H, 1)).exp()
    survival = torch.where(CAUSAL.tril(-1), gates[..., None], 1).cumprod(-2)
    weights = s.exp() * survival * CAUSAL
    return weights / weights.sum(-1, keepdim=True)


@version({"CAP": 2.0})
def softcap(s):
    return softmax(2 * (s / 2).tanh())


@version(sharpness=lambda: torch.rand(H).requires_grad_())
def ssmax(s, sharpness):
    weights = CAUSAL.sum(-1, keepdim=True) ** (sharpness[:, None, None] * s) * CAUSAL
    return weights / weights.sum(-1, keepdim=True)


@version()
def sigmoid(s):
    return s.exp() / (s.exp() + N) * CAUSAL


@version(ancestors=lambda: torch.tensor([[1, 0, 0], [1, 1, 0], [1, 0, 1]]).bool().repeat(B, 1, 1))
def tree(s, ancestors):
    return softmax(s, torch.cat([ALL[:3, :-3].expand(B, -1, -1), ancestors], -1)[:, None])


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.mod")))
@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_a_mod_is_what_its_paper_defines(name, device):
    weights_of, defines, settings = VERSIONS[name]
    bindings = {key: each() if callable(each) else each for key, each in settings.items()}
    tables = [each for each in bindings.values() if getattr(each, "requires_grad", False)]
    q, k, v = inputs(device, B, H, q_len=3 if name == "tree" else N, kv_len=N)
    if device == "cuda":  # a table's gradient sums too many terms for bf16
        q, k, v = (each.detach().half().requires_grad_() for each in (q, k, v))
    mod = flashmod.load(EXAMPLES / f"{name}.mod", defines=defines)
    moved = {
        key: each.to(device) if torch.is_tensor(each) else each for key, each in bindings.items()
    }
    out = mod(q, k, v, queries_at_end=name == "tree", **moved)
    wide_q, wide_k, wide_v = (each.cpu().double() for each in (q, k, v))
    expected = weights_of(wide_q @ wide_k.mT * q.shape[-1] ** -0.5, **bindings) @ wide_v
    assert_same(out, expected, [q, k, v, *tables])


def test_the_page_shows_every_mod_as_it_is(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    import gallery_page

    assert sorted(itertools.chain(*gallery_page.SECTIONS.values())) == sorted(VERSIONS)
    assert sorted(path.stem for path in gallery_page.PICTURES.iterdir()) == sorted(VERSIONS)
    assert (ROOT / "docs/gallery.md").read_text() == gallery_page.page(), (
        "run bench/gallery_page.py"
    )
