"""Trains one Flax model twice, with `jax.jit` and with `fusetune.jit`, and prints both losses and times."""

import argparse
import functools
import time

import flax.linen as nn
import jax
import optax

import fusetune

FEATURES, CLASSES = 32, 64
OPTIMISER = optax.sgd(0.05, momentum=0.9)


class Classifier(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, x):
        x = nn.Dense(self.width)(x)
        for _ in range(self.depth):
            x += nn.Dense(self.width)(nn.gelu(nn.LayerNorm()(x)))
        return nn.Dense(CLASSES)(x)


def train_step(model, state, inputs, labels):
    parameters, momentum = state

    def loss_of(parameters):
        logits = model.apply(parameters, inputs)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    loss, gradients = jax.value_and_grad(loss_of)(parameters)
    updates, momentum = OPTIMISER.update(gradients, momentum)
    return (optax.apply_updates(parameters, updates), momentum), loss


def make_batches(size, count=8):
    """Points, labelled by a random linear teacher."""
    inputs = jax.random.normal(jax.random.key(1), (count, size, FEATURES))
    teacher = jax.random.normal(jax.random.key(2), (FEATURES, CLASSES))
    return list(zip(inputs, (inputs @ teacher).argmax(-1), strict=True))


def train(jit, model, batches, steps):
    """The first and the last loss, and the seconds that a step takes once it is compiled."""
    step = jit(train_step, static_argnames="model", donate_argnames="state")
    parameters = model.init(jax.random.key(0), batches[0][0])
    state, first = jax.block_until_ready(step(model, (parameters, OPTIMISER.init(parameters)), *batches[0]))
    start = time.perf_counter()
    for number in range(1, steps + 1):
        state, loss = step(model, state, *batches[number % len(batches)])
    return float(first), float(loss), (time.perf_counter() - start) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"steps": 200, "batch": 4096, "width": 64, "depth": 2, "budget": 15}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    model, batches = Classifier(options.width, options.depth), make_batches(options.batch)

    # With `wait`, the first run tunes before its first step. Later runs start from the cache.
    jits = {
        "jax.jit": jax.jit,
        "fusetune.jit": functools.partial(fusetune.jit, wait=True, budget=options.budget),
    }
    times = []
    for name, jit in jits.items():
        first, last, seconds = train(jit, model, batches, options.steps)
        print(f"{name:<13} loss {first:.4f} → {last:.4f}, {seconds * 1e3:.2f} ms a step", flush=True)
        times.append(seconds)
    print(f"speed-up {times[0] / times[1]:.2f}×")


if __name__ == "__main__":
    main()
