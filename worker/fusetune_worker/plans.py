"""Chooses which kernels the whole module keeps.

A kernel that wins alone may lose in place: XLA cannot fuse across a custom call, nor choose its layouts.
"""

from collections.abc import Callable, Mapping, Sequence

from fusetune_schemas.config import FusionSearch
from fusetune_worker.protocol import Cut, Plan

_REAL_GAIN = 0.985
# Each bar keeps the kernels that take at most this share of XLA's time, when timed alone.
_BARS = (float("inf"), 0.9, 0.6)
_SINGLE_DROPS = 4


def fastest_plan(
    cuts: Sequence[Cut],
    searches: Mapping[str, FusionSearch],
    compare: Callable[[Plan, Plan], float],
    in_budget: Callable[[], bool],
) -> Plan:
    """`compare` gives the time of one plan over that of another. Whether the best beats stock XLA is left to
    the final timing, which is longer and knows its noise."""
    plans = [_plan(index, cut, searches, bar) for bar in _BARS for index, cut in enumerate(cuts)]
    best, tried = plans[0], plans[:1]

    def challenge(plan: Plan) -> None:
        nonlocal best
        if plan.kernels and all(plan.kernels != other.kernels for other in tried):
            tried.append(plan)
            if not best.kernels or compare(plan, best) < _REAL_GAIN:
                best = plan

    for plan in plans:
        challenge(plan)
    doubtful = [fusion for fusion in best.kernels if _ratio(searches[fusion]) > _BARS[2]]
    for fusion in sorted(doubtful, key=lambda fusion: -(searches[fusion].tuned_seconds or 0))[:_SINGLE_DROPS]:
        if in_budget():
            challenge(without(best, [fusion]))
    return best


def without(plan: Plan, fusions: Sequence[str]) -> Plan:
    return Plan(cut=plan.cut, kernels={f: knobs for f, knobs in plan.kernels.items() if f not in fusions})


def culprit(plan: Plan, fails: Callable[[Plan], bool]) -> str:
    """By bisection, the kernel whose addition makes `plan` fail. With no kernels the plan must pass."""
    fusions = list(plan.kernels)
    passing, failing = 0, len(fusions)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        if fails(without(plan, fusions[middle:])):
            failing = middle
        else:
            passing = middle
    return fusions[passing]


def _plan(index: int, cut: Cut, searches: Mapping[str, FusionSearch], bar: float) -> Plan:
    found = (searches[site.fusion.fingerprint] for site in cut.sites)
    return Plan(
        cut=index, kernels={s.fingerprint: s.knobs for s in found if s.knobs is not None and _ratio(s) < bar}
    )


def _ratio(search: FusionSearch) -> float:
    return (search.tuned_seconds or 0.0) / (search.stock_seconds or 1.0)
