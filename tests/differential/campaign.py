"""The long run: `python -m tests.differential.campaign --seconds 3600`.

It goes on past faults, and shows a small example of each kind. `--replay SEED STEP...` runs one again.
"""

import argparse
import itertools
import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

import hypothesis

from tests.differential.graphs import Recipe, recipes
from tests.differential.images import ImageRecipe
from tests.differential.rows import RowRecipe
from tests.differential.trial import Isolated

FAMILIES = {"graphs": Recipe, "rows": RowRecipe, "images": ImageRecipe}
SETTINGS = hypothesis.settings(database=None, deadline=None, phases=[hypothesis.Phase.generate])


def generate(seed, count):
    batch = []

    @hypothesis.seed(seed)
    @hypothesis.settings(SETTINGS, max_examples=count)
    @hypothesis.given(recipes)
    def collect(recipe):
        # Hypothesis favours a few seeds, and each would give the same sizes and types again.
        batch.append(replace(recipe, seed=random.Random(f"{seed} {len(batch)} {recipe}").getrandbits(32)))

    collect()
    return batch


def shrink(recipe, outcome, attempt):
    """Drops every step that the fault does not need."""
    for step in reversed(recipe.steps):
        shorter = replace(recipe, steps=tuple(each for each in recipe.steps if each != step))
        if (found := attempt(shorter)).kind == outcome.kind:
            recipe, outcome = shorter, found
    return f"{outcome.kind}: --replay {' '.join(map(str, (recipe.seed, *recipe.steps)))}\n{outcome.report}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=random.getrandbits(32))
    parser.add_argument("--replay", type=int, nargs="+")
    parser.add_argument("--family", choices=FAMILIES, default="graphs")
    options = parser.parse_args()
    stream = (each for turn in itertools.count() for each in generate(f"{options.seed} {turn}", 100))
    if options.replay:
        stream = [Recipe(options.replay[0], tuple(options.replay[1:]))]
    stream = (FAMILIES[options.family](each.seed, each.steps) for each in stream)
    tally, faults, end = Counter(), Counter(), time.monotonic() + options.seconds
    with closing(Isolated()) as attempt:
        for recipe in itertools.takewhile(lambda _: time.monotonic() < end, stream):
            outcome = attempt(recipe)
            tally.update(outcome.refused, graphs=1, kernels=outcome.kernels)
            if outcome.kind:
                if outcome.kind not in faults:
                    print(shrink(recipe, outcome, attempt), flush=True)
                faults[outcome.kind] += 1
    print(f"seed {options.seed}: {dict(tally)}, faults: {dict(faults)}")
    raise SystemExit(bool(faults))


if __name__ == "__main__":
    main()
