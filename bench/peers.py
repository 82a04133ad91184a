"""Each peer's best spelling of a problem; none if it cannot express it, or is not installed.

Block masks and plans are built here, so their cost is not in a peer's time.
"""

import functools
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from problems import Attention, Batch, Problem, Traffic
from timing import Step
from variants import CAP, capped

SDPA_BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "sdpa_fa2": SDPBackend.FLASH_ATTENTION,
    "sdpa_efficient": SDPBackend.EFFICIENT_ATTENTION,
}
FLEX_FORWARD_TUNINGS: dict[str, dict[str, Any]] = {
    "flex_tma": {"USE_TMA": True},
    "flex_128x128": {"BLOCK_M": 128, "BLOCK_N": 128, "num_warps": 8, "num_stages": 2},
    "flex_64x64": {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": 3},
}
FLEX_TUNINGS: dict[str, dict[str, Any]] = FLEX_FORWARD_TUNINGS | {
    "flex": {},
    "flex_autotune": {},
    "flex_64": {f"BLOCK_{side}{stage}": 64 for side in "MN" for stage in ("", "1", "2")},
    "flex_fa4": {"BACKEND": "FLASH"},
}
FLASHINFER_WORKSPACE_BYTES = 2 << 30


def has_fa4() -> bool:
    return bool(find_spec("flash_attn") and find_spec("flash_attn.cute"))


def sdpa(problem: Batch, peer: str) -> Attention | None:
    options = problem.variant.sdpa
    if options is None or (peer == "sdpa_fa2" and "attn_mask" in options):
        return None
    group = problem.row.heads // problem.row.kv_heads

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if peer == "sdpa_efficient" and group > 1:  # it has no grouped heads
            k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
        given: dict[str, Any] = {**options, "enable_gqa": q.shape[1] != k.shape[1]}
        if "attn_mask" in given and given["attn_mask"].ndim == 3:
            given["attn_mask"] = given["attn_mask"].unsqueeze(0)
        with sdpa_kernel(SDPA_BACKENDS[peer]):
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, dropout_p=problem.dropout, **given
            )

    return attention


class FastTanh(torch.autograd.Function):
    """The operator of fast_tanh, with a derivative that reuses its result."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return torch.ops.flashmod_bench.tanh(x)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (result,) = context.saved_tensors
        return gradient * (1 - result * result)


@functools.cache
def fast_tanh() -> Callable[[Tensor], Tensor]:
    """Gives FlexAttention the tanh.approx that flashmod uses."""
    from torch._inductor import lowering, virtualized

    @torch.library.custom_op("flashmod_bench::tanh", mutates_args=())
    def operator(x: Tensor) -> Tensor:
        return x.tanh()

    def instruction(x: Any) -> Any:
        return virtualized.ops.inline_asm_elementwise(x, asm="tanh.approx.f32 $0, $1;")

    operator.register_fake(torch.empty_like)
    lowering.register_lowering(torch.ops.flashmod_bench.tanh)(lowering.make_pointwise(instruction))
    operator.register_vmap(lambda info, dims, x: (operator(x), dims[0]))
    return FastTanh.apply


def flex(problem: Batch, kind: str, peer: str) -> Attention | None:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    row, variant = problem.row, problem.variant
    if problem.dropout or (peer == "flex_fa4" and not has_fa4()):
        return None
    if peer in FLEX_FORWARD_TUNINGS and (kind == "train" or row.q_len == 1):
        return None
    torch._dynamo.config.recompile_limit = 256
    blocks, score_mod, tanh = None, variant.score_mod(), fast_tanh()
    if variant.mask:
        batch = row.batch if "b" in variant.mask_reads else None
        heads = row.heads if "h" in variant.mask_reads else None
        sizes = batch, heads, row.q_len, row.kv_len, problem.device, variant.flex_block
        # Uncompiled, it holds every pair at once.
        create = torch.compile(create_block_mask) if row.q_len > 8192 else create_block_mask
        blocks = create(variant.mask, *sizes)

    def fast_capped(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return CAP * tanh(score * (1 / CAP))

    mode = "max-autotune-no-cudagraphs" if peer == "flex_autotune" else None
    return functools.partial(
        torch.compile(flex_attention, dynamic=False, mode=mode),
        score_mod=fast_capped if variant.score is capped and peer != "flex_fa4" else score_mod,
        block_mask=blocks,
        enable_gqa=row.heads != row.kv_heads,
        kernel_options=FLEX_TUNINGS[peer],
    )


def fa4(problem: Batch) -> Attention | None:
    if problem.variant.fa4 is None or problem.dropout or not has_fa4():
        return None
    from flash_attn.cute import flash_attn_func

    options = problem.variant.fa4 | {"deterministic": "deterministic" in problem.row.extras}

    def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out, _ = flash_attn_func(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options)
        return out.transpose(1, 2)

    return attention


def paged_fa4(problem: Traffic) -> Step | None:
    if problem.row.extras & {"latent", "fp8", "i8"} or not has_fa4():
        return None
    from flash_attn.cute import flash_attn_varlen_func

    attention = functools.partial(
        flash_attn_varlen_func,
        cu_seqlens_q=problem.starts,
        max_seqlen_q=problem.row.q_len,
        seqused_k=problem.lengths,
        max_seqlen_k=problem.row.kv_len,
        page_table=problem.table,
        causal=True,
        num_splits=0,  # its own choice
    )
    return problem.step(lambda q, k, v: attention(q, k, v)[0])


def paged_flashinfer(problem: Traffic) -> Step | None:
    if "i8" in problem.row.extras or not find_spec("flashinfer"):
        return None
    import flashinfer

    row, dtype = problem.row, problem.dtype
    workspace = torch.zeros(FLASHINFER_WORKSPACE_BYTES, dtype=torch.uint8, device=problem.device)
    pages = problem.starts, problem.starts_of(problem.page_counts), problem.pages
    if "latent" in row.extras:
        widths = [row.value_dim, row.head_dim - row.value_dim]
        sizes = row.heads, *widths, row.page_size
        latent = flashinfer.mla.BatchMLAPagedAttentionWrapper(workspace, backend="fa3")
        latent.plan(*pages, problem.lengths, *sizes, True, row.head_dim**-0.5, dtype, dtype)
        queries = [part.contiguous() for part in problem.q.split(widths, -1)]
        return problem.step(lambda q, k, v: latent.run(*queries, *k[:, :, 0].split(widths, -1)))
    stored = torch.float8_e4m3fn if "fp8" in row.extras else dtype
    paged = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace, "NHD", backend="fa2")
    paged.plan(
        *pages,
        (problem.lengths - 1) % row.page_size + 1,
        *(row.heads, row.kv_heads, row.head_dim, row.page_size),
        causal=row.q_len > 1,
        q_data_type=dtype,
        kv_data_type=stored,
    )
    caches = [(k.to(stored), v.to(stored)) for k, v in problem.caches]
    return problem.step(lambda q, k, v: paged.run(q, (k, v)), caches)


def peer_step(problem: Problem, kind: str, peer: str) -> Step | None:
    if isinstance(problem, Traffic) and problem.row.variant == "causal":
        paged = {"fa4": paged_fa4, "flashinfer": paged_flashinfer}.get(peer)
        return paged(problem) if paged else None
    if not isinstance(problem, Batch) or problem.row.group in ("serving", "fp8", "lists"):
        return None
    attention = None
    if peer in SDPA_BACKENDS:
        attention = sdpa(problem, peer)
    elif peer in FLEX_TUNINGS:
        attention = flex(problem, kind, peer)
    elif peer == "fa4":
        attention = fa4(problem)
    return problem.step(kind, attention) if attention else None
