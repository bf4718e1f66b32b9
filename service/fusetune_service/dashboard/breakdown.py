"""What a config says about each of its fusions, and about the merges that were refused."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from fusetune_schemas.config import Decision, FusionConfig, TunedConfig

Order = Literal["time", "speedup", "program"]


@dataclass(frozen=True)
class Part:
    """A fusion, weighed against the others of its module."""

    index: int
    fusion: FusionConfig
    share: float | None
    """Of the summed time of the module's fusions, each timed alone and counted once for each run."""

    @property
    def has_kernel(self) -> bool:
        return self.fusion.knobs is not None

    @property
    def seconds(self) -> float | None:
        return _seconds(self.fusion)

    @property
    def speedup(self) -> float | None:
        return _ratio(self.fusion.stock_seconds, self.seconds) if self.has_kernel else None

    @property
    def roofline(self) -> float | None:
        """How near it comes to the least time that its bytes and arithmetic allow."""
        return _ratio(self.fusion.roofline_seconds, self.seconds)

    @property
    def names(self) -> set[str]:
        """Those by which a decision may refer to it."""
        return {self.fusion.name, *self.fusion.sources} - {""}


def parts_of(config: TunedConfig) -> list[Part]:
    times = [fusion.runs * (_seconds(fusion) or 0) for fusion in config.fusions]
    total = sum(times)
    return [Part(index, each, _ratio(times[index], total)) for index, each in enumerate(config.fusions)]


_KEYS: dict[Order, Callable[[Part], float]] = {
    "time": lambda part: -(part.share or 0),
    "speedup": lambda part: -(part.speedup or 0),
    "program": lambda part: part.index,
}


def arrange(parts: Iterable[Part], order: Order = "time", search: str = "") -> list[Part]:
    def matches(part: Part) -> bool:
        texts = (*part.names, part.fusion.kind, *part.fusion.ops)
        return any(search.casefold() in text.casefold() for text in texts)

    return sorted(filter(matches, parts), key=_KEYS[order])


def refusals(config: TunedConfig, parts: Iterable[Part]) -> list[Decision]:
    """The last word on each pair that was refused, and that no later merge brought together."""
    homes: dict[str, set[int]] = {}
    for part in parts:
        for name in part.names:
            homes.setdefault(name, set()).add(part.index)
    last = {(each.producer, each.consumer): each for each in config.decisions}
    return [
        each
        for each in last.values()
        if not each.accepted and homes.get(each.producer, set()).isdisjoint(homes.get(each.consumer, ()))
    ]


def bordering(part: Part, decisions: Iterable[Decision]) -> list[Decision]:
    names = part.names
    return [each for each in decisions if each.producer in names or each.consumer in names]


@dataclass(frozen=True)
class Pair:
    """One computation as two configs have it. Its repeats within a module count once."""

    left: Part | None
    right: Part | None


def pair_up(left: TunedConfig, right: TunedConfig) -> list[Pair]:
    """Matched by fingerprint, since the two may cut and name their fusions differently. Slowest first."""
    ours, theirs = _distinct(left), _distinct(right)
    pairs = [Pair(ours.get(fingerprint), theirs.get(fingerprint)) for fingerprint in ours | theirs]
    return sorted(pairs, key=lambda pair: -max(part.share or 0 for part in (pair.left, pair.right) if part))


def _distinct(config: TunedConfig) -> dict[str, Part]:
    first: dict[str, Part] = {}
    for part in parts_of(config):
        first.setdefault(part.fusion.fingerprint, part)
    return first


def _seconds(fusion: FusionConfig) -> float | None:
    return fusion.stock_seconds if fusion.knobs is None else fusion.tuned_seconds


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above and below else None
