"""The project's targets for speed and accuracy, and whether a run meets them."""

import dataclasses
import math
import statistics
from collections.abc import Iterator

import workloads
from comparisons import Comparison
from results import OURS


@dataclasses.dataclass(frozen=True)
class Target:
    kind: str
    rows: str  # a group or a workload
    rival: str
    mean: float = 0  # the least geometric mean of the speed-ups
    worst: float = 0  # the least speed-up of any row


@dataclasses.dataclass(frozen=True)
class Ceiling:
    """Holds flashmod's time on one row to a multiple of its own, or a rival's, on another."""

    kind: str
    row: str
    other_row: str
    most: float
    rival: str = ""


TARGETS = (
    Target("forward", "plain", "cuDNN", mean=1.08, worst=0.97),
    Target("forward", "plain", "FA3"),
    Target("forward", "variant", "Flex", mean=1.45, worst=1.0),
    Target("forward", "variant", "FA3", worst=0.85),
    Target("forward", "speech_keys", "SDPA", worst=2.4),
    Target("forward", "speech_tight", "SDPA", worst=1.5),
    Target("train", "plain", "cuDNN", mean=1.03, worst=0.9),
    Target("train", "plain", "FA3"),
    Target("train", "variant", "Flex", mean=1.55, worst=1.0),
    Target("train", "variant", "FA3"),
    Target("train", "speech_keys", "SDPA", worst=2.0),
    Target("train", "dropout_d128", "SDPA", worst=1.0),
)
CEILINGS = (
    Ceiling("forward", "decode_batch", "decode_batch", 1.05, "cuDNN"),
    Ceiling("forward", "decode_long", "decode_long", 1.05, "cuDNN"),
    Ceiling("forward", "decode_softcap", "decode_batch", 1.05, "cuDNN"),
    Ceiling("forward", "paged_batch", "decode_batch", 1.1),
    Ceiling("forward", "paged_long", "decode_long", 1.1),
    Ceiling("forward", "paged_softcap", "decode_softcap", 1.1),
    Ceiling("forward", "document_packed", "document", 1.0),
    Ceiling("forward", "decode_head_reach", "decode_one_reach", 1.15),
    Ceiling("forward", "graph_skewed", "graph_even", 1.1),
    Ceiling("forward", "prefill_page1", "prefill_page128", 1.25),
    Ceiling("forward", "decode_i8", "decode_fp8", 1.1),
    Ceiling("forward", "softcap_8k_e4m3", "softcap_8k", 1.0),
    Ceiling("forward", "document_e4m3", "document", 1.0),
    Ceiling("train", "deterministic", "causal_d128", 1.4),
    Ceiling("forward", "alibi_32k_skips", "alibi_32k", 0.4),
    Ceiling("train", "alibi_32k_skips", "alibi_32k", 0.4),
    Ceiling("forward", "forgetting_skips", "forgetting", 0.69),
    Ceiling("train", "forgetting_skips", "forgetting", 0.69),
    Ceiling("train", "learned_bias", "relative_bias", 1.5),
)

# The portable template's rival uses the same instructions.
PORTABLE_TARGETS = (
    Target("forward", "plain", "FA2", mean=1.0),
    Target("train", "plain", "FA2", mean=0.9),
)
PORTABLE_CEILINGS = (Ceiling("forward", "softcap_8k", "dense_d128", 1.2),)

MOST_ERROR_VERSUS_PLAIN = 2.0


def verdict(figure: float, least: float, complete: bool) -> str:
    if not least:
        return ""
    outcome = "MISSED" if figure < least else "met" if complete else "met on these rows"
    return f" (target {least:.2f}: {outcome})"


def speedups_summary(comparisons: list[Comparison], targets: tuple[Target, ...]) -> Iterator[str]:
    for target in targets:
        wanted = {(row.name, target.kind) for row in workloads.load([target.rows], [target.kind])}
        ran = [each for each in comparisons if each.ours.key in wanted and not each.ours.fault]
        rows = [each for each in ran if target.rival in each.rivals]
        if not rows:
            continue
        speedups = {each.workload.name: each.speedup(target.rival) for each in rows}
        mean = statistics.geometric_mean(speedups.values())
        worst, name = min((speedup, name) for name, speedup in speedups.items())
        complete = len(ran) == len(wanted)
        mark = "*" * any(target.rival in each.recorded for each in rows)
        line = f"{target.kind}, {target.rows} against {target.rival}{mark}: "
        if len(wanted) > 1:
            line += f"{len(rows)} of {len(wanted)} rows, geometric mean {mean:.3f}x"
            line += f"{verdict(mean, target.mean, complete)}, worst {name} "
        yield f"{line}{worst:.3f}x{verdict(worst, target.worst, complete)}"


def at_most(figure: float, most: float) -> str:
    return f" (at most {most:.2f}: {'met' if figure <= most else 'MISSED'})"


def ceilings_summary(comparisons: list[Comparison], ceilings: tuple[Ceiling, ...]) -> Iterator[str]:
    found = {each.ours.key: each for each in comparisons}
    for ceiling in ceilings:
        own, other = (found.get((row, ceiling.kind)) for row in (ceiling.row, ceiling.other_row))
        if not own or not other:
            continue
        base = other.rivals.get(ceiling.rival) if ceiling.rival else other.ours
        if not base or base.fault or own.ours.fault:
            continue
        ratio = own.ours.microseconds / base.microseconds
        whose = (ceiling.rival or OURS) + other.mark(ceiling.rival).strip()
        line = f"{ceiling.kind}, {ceiling.row}: {ratio:.3f}x the time of {whose}"
        yield f"{line} on {ceiling.other_row}{at_most(ratio, ceiling.most)}"


def worst_versus_plain(comparisons: list[Comparison]) -> tuple[float, str] | None:
    errors = ((each.ours.versus_plain, each.workload.name) for each in comparisons)
    return max((each for each in errors if not math.isnan(each[0])), default=None)


def summary(comparisons: list[Comparison]) -> Iterator[str]:
    ran = [each.ours for each in comparisons if each.ours.kernel]
    portable = all(ours.kernel.startswith("portable") for ours in ran)
    yield from speedups_summary(comparisons, PORTABLE_TARGETS if portable else TARGETS)
    yield from ceilings_summary(comparisons, PORTABLE_CEILINGS if portable else CEILINGS)
    if worst := worst_versus_plain(comparisons):
        ratio, name = worst
        line = f"train, error over plain PyTorch's: worst {name} {ratio:.2f}x"
        yield line + at_most(ratio, MOST_ERROR_VERSUS_PLAIN)
