"""Integer index expressions. Variables carry their bounds, and every operator simplifies as it builds."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusetune_compiler.indexing.interned import Interned


class Atom(metaclass=Interned):
    """A summand that is not itself a sum. Its value lies in [0, high]."""

    @property
    def high(self) -> int:
        raise NotImplementedError

    @property
    def arguments(self) -> tuple["Expr", ...]:
        return ()

    @cached_property
    def expr(self) -> "Expr":
        return Expr(((self, 1),), 0) if self.high else ZERO

    @cached_property
    def text(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False)
class Variable(Atom):
    name: str
    extent: int

    def __str__(self) -> str:
        return self.name

    @property
    def high(self) -> int:
        return self.extent - 1


@dataclass(frozen=True, eq=False)
class Quotient(Atom):
    """The dividend is never negative, so renderers may divide in any way."""

    dividend: "Expr"
    divisor: int

    def __str__(self) -> str:
        return f"{self.dividend.bracketed} // {self.divisor}"

    @property
    def high(self) -> int:
        return self.dividend.high // self.divisor

    @property
    def arguments(self) -> tuple["Expr", ...]:
        return (self.dividend,)


@dataclass(frozen=True, eq=False)
class Remainder(Atom):
    """The dividend is never negative."""

    dividend: "Expr"
    divisor: int

    def __str__(self) -> str:
        return f"{self.dividend.bracketed} % {self.divisor}"

    @property
    def high(self) -> int:
        return self.divisor - 1

    @property
    def arguments(self) -> tuple["Expr", ...]:
        return (self.dividend,)


@dataclass(frozen=True, eq=False)
class Runtime(Atom):
    """The integer `source[index]`, known only at run time and clamped to [0, limit]."""

    source: Any
    index: tuple["Expr", ...]
    limit: int

    def __str__(self) -> str:
        return f"rt{{{', '.join(map(str, self.index))}}}"

    @property
    def high(self) -> int:
        return self.limit

    @property
    def arguments(self) -> tuple["Expr", ...]:
        return self.index


Resolver = Callable[[Any, tuple["Expr", ...], int], "Expr"]
"""Stands in for a `Runtime`, given its source, its index and its limit."""


def runtime(source: Any, index: tuple["Expr", ...], limit: int) -> "Expr":
    return Runtime(source, index, limit).expr


@dataclass(frozen=True, eq=False, repr=False)
class Expr(metaclass=Interned):
    """A constant plus whole multiples of atoms."""

    terms: tuple[tuple[Atom, int], ...]
    constant: int

    def __repr__(self) -> str:
        def summand(atom: Atom, factor: int) -> str:
            text = atom.text if factor == 1 or not isinstance(atom, Quotient | Remainder) else f"({atom})"
            return text if factor == 1 else f"-{text}" if factor == -1 else f"{factor} * {text}"

        parts = [summand(*term) for term in self.terms]
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")

    @property
    def bracketed(self) -> str:
        return str(self) if isinstance(self.atom, Variable) else f"({self})"

    @cached_property
    def low(self) -> int:
        return self.constant + sum(factor * atom.high for atom, factor in self.terms if factor < 0)

    @cached_property
    def high(self) -> int:
        return self.constant + sum(factor * atom.high for atom, factor in self.terms if factor > 0)

    @cached_property
    def size(self) -> int:
        """How many atoms it has at any depth."""
        return sum(1 + sum(each.size for each in atom.arguments) for atom, _ in self.terms)

    @property
    def atom(self) -> Atom | None:
        """The atom that this expression is, if it is just one."""
        alone = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if alone else None

    def atoms(self) -> Iterator[Atom]:
        """Every atom, at any depth."""
        for atom, _ in self.terms:
            yield atom
            for argument in atom.arguments:
                yield from argument.atoms()

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(atom for atom in self.atoms() if isinstance(atom, Variable)))

    def coefficient(self, atom: Atom) -> int:
        return next((factor for candidate, factor in self.terms if candidate is atom), 0)

    def stride(self, variable: Variable) -> int | None:
        """By how much the value grows with each step of `variable`, or None if that varies."""
        nested = (argument for atom, _ in self.terms for argument in atom.arguments)
        return None if any(variable in each.variables for each in nested) else self.coefficient(variable)

    def substitute(self, values: Mapping[Variable, "Expr"], resolve: Resolver = runtime) -> "Expr":
        def replaced(atom: Atom) -> Expr:
            match atom:
                case Variable():
                    return values.get(atom, atom.expr)
                case Quotient(dividend, divisor):
                    return dividend.substitute(values, resolve) // divisor
                case Remainder(dividend, divisor):
                    return dividend.substitute(values, resolve) % divisor
            assert isinstance(atom, Runtime)
            return resolve(atom.source, tuple(e.substitute(values, resolve) for e in atom.index), atom.limit)

        if self.atom:
            return replaced(self.atom)
        return weighted_sum(((replaced(atom), factor) for atom, factor in self.terms), self.constant)

    def __add__(self, other: "Expr | int") -> "Expr":
        if isinstance(other, int):
            return Expr(self.terms, self.constant + other)
        return weighted_sum([(self, 1), (other, 1)])

    def __sub__(self, other: "Expr | int") -> "Expr":
        return self + other * -1

    def __mul__(self, factor: int) -> "Expr":
        return weighted_sum([(self, factor)])

    def __floordiv__(self, divisor: int) -> "Expr":
        whole, rest = _take_multiples(self, divisor)
        if rest.high < divisor:
            return whole
        if digits := _split_digits(rest, divisor):
            upper, base, _ = digits
            return whole + upper // (divisor // base)
        for atom, factor in rest.terms:
            if isinstance(atom, Quotient) and factor == 1:
                return whole + (atom.dividend + (rest - atom.expr) * atom.divisor) // (atom.divisor * divisor)
        if isinstance(inner := rest.atom, Remainder) and inner.divisor % divisor == 0:
            return whole + inner.dividend // divisor % (inner.divisor // divisor)
        return whole + Quotient(rest, divisor).expr

    def __mod__(self, divisor: int) -> "Expr":
        _, rest = _take_multiples(self, divisor)
        if rest.high < divisor:
            return rest
        if digits := _split_digits(rest, divisor):
            upper, base, lower = digits
            return upper % (divisor // base) * base + lower
        for atom, factor in rest.terms:
            if isinstance(atom, Remainder) and atom.divisor * factor % divisor == 0:
                return (rest + (atom.dividend - atom.expr) * factor) % divisor
        return Remainder(rest, divisor).expr


ZERO = Expr((), 0)


def weighted_sum(summands: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    factors: dict[Atom, int] = {}
    for expr, weight in summands:
        constant += expr.constant * weight
        for atom, factor in expr.terms:
            factors[atom] = factors.get(atom, 0) + factor * weight
    terms = sorted((term for term in factors.items() if term[1]), key=lambda term: term[0].text)
    return _join_digits(Expr(tuple(terms), constant))


def _take_multiples(expr: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`whole` and `rest`, where `expr == whole * divisor + rest` and `0 <= rest.low < divisor`."""
    rest = Expr(tuple(term for term in expr.terms if term[1] % divisor), expr.constant)
    shift = rest.low // divisor
    whole = tuple((atom, factor // divisor) for atom, factor in expr.terms if factor % divisor == 0)
    return Expr(whole, shift), rest - shift * divisor


def _split_digits(expr: Expr, divisor: int) -> tuple[Expr, int, Expr] | None:
    """`upper`, `base` and `lower`, where `expr == upper * base + lower`, `base` divides `divisor`, and
    `lower` is too small to carry."""
    for base in sorted({math.gcd(factor, divisor) for _, factor in expr.terms} - {1}, reverse=True):
        upper, lower = _take_multiples(expr, base)
        if lower.high < base:
            return upper, base, lower
    return None


def _join_digits(expr: Expr) -> Expr:
    """Undo a change of base: `x // 8 * 8 + x % 8` is `x`, and `x // 8 % 4 * 8 + x % 8` is `x % 32`."""
    if len(expr.terms) < 2:
        return expr
    for digit, factor in expr.terms:
        if not isinstance(digit, Remainder):
            continue
        carry = digit.dividend // digit.divisor
        weight = factor * digit.divisor

        def present(within: Expr, scale: int, carry: Expr = carry) -> bool:
            return all(within.coefficient(atom) == each * scale for atom, each in carry.terms)

        if present(expr, weight):
            return weighted_sum(
                [(expr, 1), (digit.expr, -factor), (carry, -weight), (digit.dividend, factor)]
            )
        for upper, upper_factor in expr.terms:
            if isinstance(upper, Remainder) and upper_factor == weight and present(upper.dividend, 1):
                whole = digit.dividend + (upper.dividend - carry) * digit.divisor
                joined = whole % (digit.divisor * upper.divisor)
                return weighted_sum(
                    [(expr, 1), (digit.expr, -factor), (upper.expr, -weight), (joined, factor)]
                )
    return expr


def strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def flatten(index: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major offset of `index`."""
    return weighted_sum(zip(index, strides(shape), strict=True))


def unflatten(offset: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    return tuple(offset // stride % extent for stride, extent in zip(strides(shape), shape, strict=True))
