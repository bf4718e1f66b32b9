from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from fusetune_schemas.config import Outcome
from fusetune_schemas.options import TuneOptions


@dataclass
class Job:
    configs: dict = field(default_factory=dict)
    fusions: dict = field(default_factory=dict)
    progress: list = field(default_factory=list)
    stop_at: str | None = None

    def find_config(self, fingerprint):
        return self.configs.get(fingerprint)

    def find_fusion(self, fingerprint):
        return self.fusions.get(fingerprint)

    def save_fusion(self, search):
        self.fusions[search.fingerprint] = search

    def report(self, progress, stage):
        self.progress.append((progress, stage))

    def should_stop(self):
        return self.progress[-1][1] == self.stop_at


def lower(function, *arguments, **jit_options):
    return jax.jit(function, **jit_options).lower(*arguments).as_text().encode()


def tune(tuner, module, job=None, **options):
    """A degraded outcome fails the test, so that the fallback to XLA cannot hide a bug."""
    tuned = tuner.tune(module, TuneOptions(**options), job or Job())
    assert tuned.config.outcome is not Outcome.DEGRADED, tuned.config.reason
    return tuned


def attraction(points):
    """Stock XLA writes the pairs to memory, so a kernel wins by far more than any noise."""
    offsets = points[:, :, None] - points[:, None, :]
    return (offsets * jnp.exp(-jnp.square(offsets).sum(0))).sum(1)
