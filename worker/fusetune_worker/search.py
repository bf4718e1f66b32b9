"""Shares the budget among a module's fusions, by the time that each may still save."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

from fusetune_schemas.config import FusionConfig, FusionKind, Knobs
from fusetune_schemas.options import TuneOptions
from fusetune_worker.climb import Climb, lesson
from fusetune_worker.contract import Job
from fusetune_worker.protocol import Baseline, Cut
from fusetune_worker.remote import Remote

WORTH_A_KERNEL = 0.005
"""The share of the module's time below which a fusion stays with XLA."""
WORTH_REFINING = 0.03
"""The share of the module's time that another candidate must promise."""
WORTH_ANOTHER_CUT = 0.05
"""The share of the module's time that doubtful dot fusions must take beyond their rooflines."""
_CLEAR_WIN = 0.8
# A search that was brief in another module goes on if its fusion matters far more here.
_BRIEF_TRIALS = 3
_REOPEN_FACTOR = 8
_VERIFY_SECONDS = 0.5
"""Held back from the budget for each winner."""


class Search:
    def __init__(self, lab: Remote, job: Job, options: TuneOptions, baseline: Baseline) -> None:
        self.climbs: dict[str, Climb] = {}
        self._lab, self._job, self._options, self._baseline = lab, job, options, baseline
        self._started = time.monotonic()
        self._done = 0.0
        self._runs: Counter[Climb] = Counter()
        self._open: list[Climb] = []

    @property
    def seconds_left(self) -> float:
        return self._started + self._options.budget - time.monotonic()

    def run(self, cut: Cut) -> None:
        """Give each fusion of `cut` its result. The largest gets a candidate however small the budget is."""
        earlier, self._runs = set(self.climbs.values()), Counter()
        for site in cut.sites:
            self._runs[self._climb(site.fusion)] += site.fusion.runs
        self._open = [climb for climb in self._runs if climb not in earlier and self._needs_search(climb)]
        self._open.sort(key=lambda climb: -self._runs[climb] * climb.roofline_seconds)
        total = len(self._open)

        for index, climb in enumerate(list(self._open)):
            if index and not self._in_budget(total):
                break
            if not climb.open() or not (climb.started or self._advance(climb)):
                self._settle(climb, complete=True)
        while self._open and self._in_budget(total):
            if not self._advance(climb := max(self._open, key=self._promise)):
                self._settle(climb, complete=True)
        for climb in list(self._open):
            if not climb.result:
                self._settle(climb, complete=climb.started and self._worth(climb) < 1)

    def doubtful_dots(self) -> tuple[str, ...]:
        """The fusions of the last cut that XLA's dots, with kernels around them, might beat."""
        doubtful = [
            climb
            for climb in self._runs
            if climb.outline.kind is FusionKind.DOT and climb.best_seconds > _CLEAR_WIN * climb.stock_seconds
        ]
        at_stake = sum(self._runs[climb] * climb.slack for climb in doubtful)
        is_worth_it = at_stake > WORTH_ANOTHER_CUT * self._module_seconds()
        return tuple(climb.outline.fingerprint for climb in doubtful) if is_worth_it else ()

    def _climb(self, outline: FusionConfig) -> Climb:
        if outline.fingerprint not in self.climbs:
            known = None if self._options.force else self._job.find_fusion(outline.fingerprint)
            self.climbs[outline.fingerprint] = Climb(
                self._lab, outline, self._baseline, known, self._lessons(_family(outline))
            )
        return self.climbs[outline.fingerprint]

    def _lessons(self, family: str) -> Callable[[], Iterator[Knobs]]:
        """What the searches of a family's fusions have found, in this module and in the cache."""

        def lessons() -> Iterator[Knobs]:
            yield from (lesson(c.trials) for c in self.climbs.values() if _family(c.outline) == family)
            if not self._options.force and (cached := self._job.find_fusion(family)):
                yield lesson(cached.trials)

        return lessons

    def _in_budget(self, total: int) -> bool:
        budget = self._options.budget
        spent = 1 - self.seconds_left / budget if budget else 1.0
        self._done = max(self._done, min(spent, 1.0), 1 - len(self._open) / total)
        self._job.report(0.1 + 0.65 * self._done, "searching")
        return self.seconds_left > _VERIFY_SECONDS * sum(c.started and not c.result for c in self._open)

    def _advance(self, climb: Climb) -> bool:
        return self._worth(climb) >= 1 and climb.step()

    def _settle(self, climb: Climb, *, complete: bool) -> None:
        self._open.remove(climb)
        search = climb.settle(complete=complete)
        if not climb.fault and not climb.cached and (complete or climb.started):
            self._job.save_fusion(search)
            if search.knobs is not None and lesson(search.trials):
                self._job.save_fusion(search.model_copy(update={"fingerprint": _family(climb.outline)}))

    def _needs_search(self, climb: Climb) -> bool:
        if not climb.result or not climb.result.complete:
            return True
        return len(climb.result.trials) <= _BRIEF_TRIALS and self._worth(climb) > _REOPEN_FACTOR

    def _promise(self, climb: Climb) -> float:
        return self._runs[climb] * climb.promise

    def _worth(self, climb: Climb) -> float:
        """What the next candidate promises, over the least that justifies one."""
        share = WORTH_REFINING if climb.started else WORTH_A_KERNEL
        return self._promise(climb) / (share * self._module_seconds())

    def _module_seconds(self) -> float:
        """The module's time with the best kernels so far. As one gets faster, the rest matter more."""
        stock = sum(runs * climb.stock_seconds for climb, runs in self._runs.items())
        best = sum(runs * climb.best_seconds for climb, runs in self._runs.items())
        # Fusions timed alone can add up to more than the module that holds them.
        return min(self._baseline.seconds, max(self._baseline.seconds - stock, 0.0) + best)


def _family(outline: FusionConfig) -> str:
    """Like a fingerprint, but shared by fusions of the same ops in any shape."""
    return hashlib.sha256(" ".join(("family", *outline.ops)).encode()).hexdigest()
