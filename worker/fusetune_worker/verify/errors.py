"""How far one result lies from the reference. The arithmetic runs on the device."""

import math
from dataclasses import astuple, dataclass

import jax
import jax.numpy as jnp
from jax import Array, lax

ULPS = 4
"""The error, in units of the type that kernels compute in, that needs no precedent from stock."""
NORM_FACTOR = 4
WORST_FACTOR = 8
NOISE = 0.1
"""A result of which stock gets this much wrong, in norm, cannot tell right from wrong."""

# Values this large are masks, such as -1e9 or -2.38e38, and say nothing of the size of the others.
_MASK = 1e8

_Terms = dict[str, Array]


@dataclass(frozen=True)
class Error:
    """An element's error is absolute up to the result's mean magnitude, and relative above it.

    An integer or a boolean has an error of one if it is wrong at all.
    """

    norm: float
    """Over the reference's own."""
    worst: float
    spurious: float
    """The number of elements that are NaN or infinite, and should be something else."""
    flipped: float
    """The number of integers or booleans that are wrong."""

    def __or__(self, other: "Error") -> "Error":
        return Error(*map(max, astuple(self), astuple(other)))

    def scaled(self, factor: float) -> "Error":
        return Error(self.norm * factor, self.worst * factor, 0, 0)


@dataclass(frozen=True)
class Comparison:
    """One output of a candidate and of stock, against the reference."""

    size: int
    exact: bool
    """Whether the output is of integers or booleans."""
    whole: bool
    """Whether the candidate is a whole module, which XLA still runs in part."""
    norm: float
    """The candidate's whole error."""
    excess: Error
    """The candidate's error where it differs from stock, less what rounding explains."""
    stock: Error
    lost: int
    """Elements that are finite, and should be NaN or infinite."""
    undefined: int
    """Elements at which the reference is NaN."""
    informative: int
    """Elements at which the reference is finite and not zero."""

    @property
    def fault(self) -> str:
        excess, stock = self.excess, self.stock
        if self.lost:
            return f"{self.lost} of {self.size} elements are finite and should be NaN or infinite"
        if stock.norm > NOISE:
            return ""
        if excess.spurious > NORM_FACTOR * stock.spurious:
            return f"{excess.spurious:.0f} of {self.size} elements are NaN or infinite and should not be"
        if self.exact:
            # Only elements on a threshold may flip, and even of those not many more than stock flips.
            on_thresholds = not excess.worst and excess.flipped <= NORM_FACTOR * (stock.flipped + 1)
            like_stock = self.whole and excess.flipped <= NORM_FACTOR * stock.flipped
            return (
                "" if on_thresholds or like_stock else f"{excess.flipped:.0f} of {self.size} elements differ"
            )
        if excess.norm > NORM_FACTOR * stock.norm:
            return f"the error in norm is {excess.norm:.2g}, where stock's is {stock.norm:.2g}"
        if excess.worst > WORST_FACTOR * stock.worst:
            return f"the worst error is {excess.worst:.2g}, where stock's is {stock.worst:.2g}"
        return ""


def compare(candidate: Array, stock: Array, low: Array, high: Array, *, whole: bool = False) -> Comparison:
    """The reference lies between `low` and `high`, which are at first one array."""
    ((names, values),) = _totals(candidate, stock, low, high, whole).items()
    total: dict[str, float] = dict(zip(names, values.tolist(), strict=True))

    def norm(name: str) -> float:
        return math.sqrt(total.get(name, 0) / (total["reference"] or 1))

    def error(name: str) -> Error:
        return Error(
            norm(name), *(total.get(f"{what} {name}", 0) for what in ("worst", "spurious", "flipped"))
        )

    return Comparison(
        size=candidate.size,
        exact=not jnp.issubdtype(candidate.dtype, jnp.inexact),
        whole=whole,
        norm=norm("candidate"),
        excess=error("excess"),
        stock=error("stock"),
        lost=int(total.get("lost", 0)),
        undefined=int(total.get("undefined", 0)),
        informative=int(total["informative"]),
    )


def same(a: Array, b: Array) -> Array:
    return (a == b) | (jnp.isnan(a) & jnp.isnan(b))


@jax.jit
def _totals(
    candidate: Array, stock: Array, low: Array, high: Array, whole: Array
) -> dict[tuple[str, ...], Array]:
    """The totals in one array, which takes one transfer to read, keyed by their names."""
    arrays = [array.ravel() for array in (candidate, stock, low, high)]
    if jnp.iscomplexobj(candidate):
        arrays = [jnp.concatenate([array.real, array.imag]) for array in arrays]
    if jnp.issubdtype(candidate.dtype, jnp.inexact):
        totals = _reduce(_float_terms(arrays[0], arrays[1], arrays[2], arrays[3], whole))
    else:
        totals = _reduce(_exact_terms(*arrays))
    return {tuple(totals): jnp.stack(list(totals.values()))}


def _reduce(terms: _Terms) -> _Terms:
    """Each term's sum, or its maximum if its name starts with "worst".

    One variadic reduction is one pass over memory, and ten times faster on CPU than one for each term.
    """

    def combine(a: _Terms, b: _Terms) -> _Terms:
        return {name: (jnp.maximum if name.startswith("worst") else jnp.add)(a[name], b[name]) for name in a}

    wide = {name: term.astype(jnp.float64) for name, term in terms.items()}
    totals: _Terms = lax.reduce(wide, dict.fromkeys(wide, 0.0), combine, (0,))
    return totals


def _exact_terms(candidate: Array, stock: Array, low: Array, high: Array) -> _Terms:
    return {
        "reference": jnp.ones(low.shape),
        "candidate": candidate != low,
        "stock": stock != low,
        "flipped stock": stock != low,
        "flipped excess": (candidate != stock) & ((candidate != low) | (candidate != high)),
        "worst excess": (candidate != stock) & ((candidate < low) | (candidate > high)),
        "informative": low != 0,
    }


def _float_terms(candidate: Array, stock: Array, low: Array, high: Array, whole: Array) -> _Terms:
    stored = jnp.finfo(candidate.dtype)
    computed = jnp.finfo(jnp.float64 if stored.bits == 64 else jnp.float32)
    candidate, stock, low, high = (array.astype(jnp.float64) for array in (candidate, stock, low, high))
    size = jnp.abs(low)
    defined, stock_finite, finite = jnp.isfinite(low), jnp.isfinite(stock), jnp.isfinite(candidate)

    def spurious(result: Array) -> Array:
        overflows = (size > float(stored.max)) & (result * low > 0)
        return ~(jnp.isfinite(result) | same(result, low) | overflows)

    ordinary = _reduce({"sum": jnp.where(size < _MASK, size, 0), "count": size < _MASK})
    scale = size + ordinary["sum"] / jnp.maximum(ordinary["count"], 1) + float(jnp.finfo(jnp.float32).tiny)

    def weighted(error: Array) -> Array:
        return jnp.where(defined & stock_finite & jnp.isfinite(error), error / scale, 0)

    # Half a unit for storing the result; and anything below the smallest normal number may be flushed.
    rounding = (ULPS * float(computed.eps) + float(stored.eps) / 2) * size
    rounding += max(float(computed.tiny), float(stored.smallest_subnormal))
    distance = jnp.minimum(jnp.abs(candidate - stock), jnp.maximum(low - candidate, candidate - high))
    excess, stock_error = weighted(jnp.maximum(distance - rounding, 0)), weighted(jnp.abs(stock - low))
    return {
        "reference": weighted(size) ** 2,
        "candidate": weighted(candidate - low) ** 2,
        "excess": excess**2,
        "worst excess": excess,
        "spurious excess": spurious(candidate) & stock_finite,
        "stock": stock_error**2,
        "worst stock": stock_error,
        "spurious stock": spurious(stock),
        # XLA's own maximum can drop a NaN, and what it still runs of a whole module may do so too.
        "lost": finite & ~defined & ~(whole & stock_finite),
        "undefined": jnp.isnan(low),
        "informative": defined & stock_finite & (low != 0),
    }
