"""An energy figure that says how it was obtained, and the rule for adding such figures."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

JOULES_PER_KWH = 3.6e6

# Strongest first.
Method = Literal["counter", "integrated", "apportioned", "estimated", "unavailable"]
# Narrowest first.
Scope = Literal["job", "package", "device"]


@dataclass(frozen=True)
class Energy:
    """An amount of energy, or the reason why there is none. Missing is `None`, never 0."""

    joules: float | None
    method: Method
    scope: Scope | None = None
    coverage: float | None = None
    """The fraction of the time that `joules` accounts for. The rest is not extrapolated."""
    reason: str | None = None
    """Why there is no value, or why a weaker method had to be used."""
    low_j: float | None = None
    high_j: float | None = None
    missing: tuple[str, ...] = ()
    """The parts that a sum lacks."""


def unavailable(reason: str) -> Energy:
    return Energy(None, "unavailable", reason=reason)


def weakest(methods: Iterable[Method]) -> Method:
    return max(methods, key=get_args(Method).index)


def add(parts: Mapping[str, Energy]) -> Energy:
    """Sum named parts: the weakest method, the widest scope, and the names of what is lacking."""
    known = [(part.joules, part) for part in parts.values() if part.joules is not None]
    if not known:
        return unavailable(_reasons(parts.values()) or "there is nothing to add up")
    method = weakest(part.method for _, part in known)
    missing = [name for name, part in parts.items() if part.joules is None]
    missing += [name for _, part in known for name in part.missing]
    bounded = any(part.low_j is not None for _, part in known)
    return Energy(
        joules=sum(joules for joules, _ in known),
        method=method,
        scope=max((p.scope for _, p in known if p.scope), key=get_args(Scope).index, default=None),
        coverage=sum(part.coverage or 0.0 for _, part in known) / len(known),
        reason=_reasons(part for _, part in known if part.method == method),
        low_j=sum(j if p.low_j is None else p.low_j for j, p in known) if bounded else None,
        high_j=sum(j if p.high_j is None else p.high_j for j, p in known) if bounded else None,
        missing=tuple(dict.fromkeys(missing)),
    )


def _reasons(parts: Iterable[Energy]) -> str | None:
    return "; ".join(dict.fromkeys(part.reason for part in parts if part.reason)) or None
