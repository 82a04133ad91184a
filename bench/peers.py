"""The peers that PyTorch brings: its SDPA back ends, and FlexAttention at its best."""

import multiprocessing
import pathlib
from collections.abc import Callable, Iterator
from multiprocessing.synchronize import Barrier, Lock
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import results
from problems import Problem, Tanh
from reference import Reference
from timing import Step
from trial import attempt, describe
from workloads import Workload

FLEX_TUNINGS: dict[str, dict[str, Any]] = {
    "flex_tma": {"USE_TMA": True},
    "flex_128x128": {"BLOCK_M": 128, "BLOCK_N": 128, "num_warps": 8, "num_stages": 2},
    "flex_64x64": {"BLOCK_M": 64, "BLOCK_N": 64, "num_warps": 4, "num_stages": 3},
}
LONGEST_COMPILE_SECONDS = 1800


def as_step(problem: Problem, attention: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Step:
    inputs = (problem.q, problem.k, problem.v)

    def train() -> tuple[Tensor, ...]:
        # New leaves each time, so that autograd remembers no stream from before a capture.
        leaves = [each.detach().requires_grad_() for each in inputs]
        out = attention(*leaves)
        return (out.detach(), *torch.autograd.grad(out, leaves, problem.dout))

    return train if problem.row.kind == "train" else lambda: (attention(*inputs),)


def sdpa_steps(problem: Problem) -> Iterator[tuple[str, Step]]:
    if problem.variant.sdpa is None or problem.row.group == "serving":
        return
    grouped = problem.row.heads != problem.row.kv_heads
    arguments = problem.variant.sdpa | {"enable_gqa": grouped, "dropout_p": problem.dropout}

    def using(backend: SDPBackend) -> Step:
        def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return torch.nn.functional.scaled_dot_product_attention(q, k, v, **arguments)

        return as_step(problem, attention)

    yield "cudnn", using(SDPBackend.CUDNN_ATTENTION)
    if "attn_mask" in arguments:
        yield "sdpa_efficient", using(SDPBackend.EFFICIENT_ATTENTION)
    else:
        yield "sdpa_fa2", using(SDPBackend.FLASH_ATTENTION)


class FastTanh(torch.autograd.Function):
    """The operator of register_fast_tanh, with a derivative that reuses its result."""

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


def register_fast_tanh() -> Tanh:
    """Gives FlexAttention the tanh.approx that flashmod uses. Call it once in a process."""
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


def flex_steps(problem: Problem, autotune: bool) -> Iterator[tuple[str, Step]]:
    """The block mask is built here, so its cost is not in Flex's time."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    row, variant = problem.row, problem.variant
    blocks = None
    if variant.mask:
        batch = row.batch if variant.mask_reads_batch else None
        blocks = create_block_mask(
            variant.mask, batch, None, row.q_len, row.kv_len, problem.q.device.type
        )

    def using(compiled: Callable[..., Any], tuning: dict[str, Any]) -> Step:
        options = {"enable_gqa": row.heads != row.kv_heads, "kernel_options": tuning}
        return as_step(problem, lambda q, k, v: compiled(q, k, v, variant.score, blocks, **options))

    plain = torch.compile(flex_attention, dynamic=False)
    yield "flex", using(plain, {})
    if row.q_len > 1 and row.kind == "forward":
        yield from ((name, using(plain, tuning)) for name, tuning in FLEX_TUNINGS.items())
    if autotune:
        tuned = torch.compile(flex_attention, dynamic=False, mode="max-autotune-no-cudagraphs")
        yield "flex_autotune", using(tuned, {})


def compile_flex(
    row: Workload, tanh: Tanh, autotune: bool, path: pathlib.Path
) -> Iterator[tuple[Workload, str, Step]]:
    for peer, step in flex_steps(Problem(row, tanh=tanh), autotune):
        try:
            step()
        except Exception as error:  # noqa: BLE001 (some tunings do not fit some head dims)
            results.record(path, results.Result(*row.key, peer, fault=describe(error)))
        else:
            yield row, peer, step


def flex_worker(
    rows: list[Workload],
    autotune: bool,
    rounds: int,
    path: pathlib.Path,
    compiled: Barrier,
    gpu: Lock,
) -> None:
    try:
        from torch._dynamo import config as dynamo
        from torch._inductor import config as inductor

        dynamo.recompile_limit = 256
        inductor.compile_threads = 1
        tanh = register_fast_tanh()
        ready = [each for row in rows for each in compile_flex(row, tanh, autotune, path)]
        # The same seeded tensors again, with an exact tanh.
        exact = {row: Problem(row) for row in rows}
        references = {row: Reference(exact[row]) for row in rows}
        torch.cuda.synchronize()
    finally:
        compiled.wait(LONGEST_COMPILE_SECONDS)
    with gpu:
        for row, peer, step in ready:
            results.record(path, attempt(exact[row], references[row], peer, step, rounds))


def time_flex(
    rows: list[Workload], jobs: int, autotune: bool, rounds: int, path: pathlib.Path
) -> bool:
    """Workers compile side by side, and then take turns on the GPU. False if one of them died."""
    jobs = min(jobs, len(rows))
    context = multiprocessing.get_context("spawn")
    common = (autotune, rounds, path, context.Barrier(jobs), context.Lock())
    workers = [
        context.Process(target=flex_worker, args=(rows[i::jobs], *common)) for i in range(jobs)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return not any(worker.exitcode for worker in workers)
