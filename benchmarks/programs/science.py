"""Simulation and statistics."""

import jax
import jax.numpy as jnp
from jax import lax, nn

from benchmarks.programs.registry import array, program


@program(array(450, 650), array(450, 650))
def reaction_diffusion(u, v):
    def laplacian(a):
        return sum(jnp.roll(a, step, axis) for step in (1, -1) for axis in (0, 1)) - 4 * a

    def step(_, state):
        u, v = state
        reaction = jnp.tanh(u * v * v)
        return u + 0.16 * laplacian(u) - reaction / 9, v + 0.08 * laplacian(v) + reaction / 9

    return lax.fori_loop(0, 8, step, (u, v))


@program(array(9, 300, 400), array(9, 2))
def lattice_collision(f, directions):
    density = (f * f).sum(0)
    velocity = (directions[..., None, None] * f[:, None]).sum(0) / density
    along = (directions[..., None, None] * velocity).sum(1)
    return f + 1.7 * (density / 9 * (1 + 3 * along + 4.5 * along**2 - 1.5 * (velocity**2).sum(0)) - f)


@program(array(1100, 2), array(1400, 2))
def chamfer_distance(a, b):
    squared = ((a[:, None] - b) ** 2).sum(-1)
    return squared.min(0).mean() + squared.min(1).mean()


@program(array(3000), array(1201))
def kernel_density(samples, grid):
    return nn.logsumexp(jax.scipy.stats.norm.logpdf(grid[:, None], samples, 0.3), 1)


@program(array(1000, 1300))
def sobel(image):
    p = jnp.pad(image, 1, mode="edge")
    down, across = p[2:] - p[:-2], p[:, 2:] - p[:, :-2]
    return jnp.hypot(
        down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:], across[:-2] + 2 * across[1:-1] + across[2:]
    )


@program(array(150, 150), array(60, 150))
def viterbi(transitions, emissions):
    def step(best, emission):
        scores = best[:, None] + transitions
        return scores.max(0) + emission, scores.argmax(0)

    return lax.scan(step, emissions[0], emissions[1:])


@program(array(40000, 37))
def column_moments(x):
    z = (x - x.mean(0)) / x.std(0)
    return (z**3).mean(0), (z**4).mean(0)


@program(array(90, 5003))
def cumulative_distribution(logits):
    return nn.softmax(logits).cumsum(-1)


@program(array(4001, 56), *[array(33000, dtype=jnp.int32)] * 2, array(56, 56))
def message_passing(nodes, senders, receivers, w):
    return nn.relu(nodes + jax.ops.segment_sum((nodes @ w)[senders], receivers, len(nodes)))


@program(array(60, 901))
def row_medians(x):
    return jnp.median(x, -1)
