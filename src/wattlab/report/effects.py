"""Effects in plain words."""

import math
from collections import Counter

from wattlab.analysis.effects import Effects, ModelEffects, Term
from wattlab.analysis.selection import MIN_COVERAGE, Basis, LeftOut

_LEFT_OUT = {
    "failed": "failed",
    "timed_out": "timed out (these are the longest runs, so effects may be understated)",
    "interrupted": "interrupted",
    "no_energy": "without an energy above 0",
    "low_coverage": f"with a sensor that covered under {MIN_COVERAGE:.0%} of the time",
    "no_parameter": "without a value for every parameter",
}


def effects_lines(effects: Effects) -> list[str]:
    lines = []
    fits = Counter((fit.repository, fit.model) for fit in effects.models)
    for fit in effects.models:
        lines += ["", *_fit_lines(fit, 1 - effects.confidence)]
        if fits[fit.repository, fit.model] > 1:
            lines.append(
                f"  Fitted apart from the other runs of {fit.model}, whose energy was obtained "
                f"differently. These are the {fit.basis.mode} runs on {fit.basis.host}."
            )
    if effects.left_out:
        lines += ["", *map(_left_out, effects.left_out)]
    if not effects.models:
        lines += ["", "No run is usable, so there are no effects to estimate."]
    if any(fit.terms for fit in effects.models):
        lines += [
            "",
            f"Brackets are {effects.confidence:.0%} intervals. Each effect is an average over the "
            "values that ran, with the other parameters held fixed.",
        ]
    return lines


def sentence(term: Term, noun: str = "energy") -> str:
    """Such as `doubling epochs: +84% energy [78, 91]`."""
    change, step = _change(term)
    estimate, low, high = (_percent(step * b) for b in (term.estimate, term.low, term.high))
    # Enough digits to show the interval's width, and on which side of 0 each end lies.
    detail = min((high - low) / 4, abs(low), abs(high))
    digits = 0 if detail >= 1 else 1 if detail >= 0.1 else 2
    return f"{change}: {estimate:+.{digits}f}% {noun} [{low:.{digits}f}, {high:.{digits}f}]"


def _change(term: Term) -> tuple[str, float]:
    """A change in the parameter that lies within what ran, and its size in the term's unit."""
    coding = term.coding
    if coding.observed is None:
        return f"{coding.parameter} = {coding.level} instead of {coding.baseline}", 1.0
    least, most = coding.observed
    if coding.kind == "elasticity" and most >= 2 * least:
        return f"doubling {coding.parameter}", math.log(2)
    step = math.log(most / least) if coding.kind == "elasticity" else most - least
    return f"raising {coding.parameter} from {least:.12g} to {most:.12g}", step


def _percent(log_change: float) -> float:
    return 100 * math.expm1(log_change) if log_change < 25 else math.inf


def _fit_lines(fit: ModelEffects, alpha: float) -> list[str]:
    basis = fit.basis
    noun = "estimated energy" if basis.method == "estimated" else "energy"
    explained = "" if fit.r_squared is None else f", R² {fit.r_squared:.2f}"
    lines = [f"What drives the {noun} of {fit.model} (usable runs: {fit.n}{explained})"]
    for term in sorted(fit.terms, key=lambda term: term.p_adjusted):
        verdict = ""
        if term.low <= 0 <= term.high:
            verdict = " (no clear effect)"
        elif term.p_adjusted >= alpha:
            verdict = f" (could be chance, among {len(fit.terms)} effects tested)"
        lines.append(f"  {sentence(term, noun)}{verdict}")
    reasons: dict[str, list[str]] = {}
    for skipped in fit.not_estimated:
        reasons.setdefault(skipped.reason, []).append(skipped.term)
    lines += [f"  Cannot estimate {', '.join(terms)}: {why}." for why, terms in reasons.items()]
    if not fit.terms and not fit.not_estimated:
        lines.append("  It has no parameter to estimate an effect for.")
    if fit.seeds:
        lines.append(f"  Seeds count as noise: {', '.join(fit.seeds)}.")
    return lines + [f"  {line}" for line in _basis_lines(basis)]


def _basis_lines(basis: Basis) -> list[str]:
    parts = " + ".join(f"{part.upper()} ({method})" for part, method in basis.parts.items())
    lacking = f"; not included: {basis.missing}" if basis.missing else ""
    lines = [f"Energy here is {parts}, scope {basis.scope}{lacking}."]
    if basis.parts.get("cpu") == "estimated":
        rate = f" × {basis.watts_per_thread:g} W a thread" if basis.watts_per_thread else ""
        meaning = (
            "The intervals leave out the error of that estimate."
            if "gpu" in basis.parts
            else "So these are really effects on CPU time, and say nothing about power."
        )
        lines.append(
            f"No CPU sensor could be read (`wattlab doctor` says why): the CPU figure is CPU time"
            f"{rate}. {meaning}"
        )
    if basis.scope != "job":
        lines.append("A sensor sees everything on its device, idle power and other jobs included.")
    return lines


def _left_out(group: LeftOut) -> str:
    count = len(group.runs)
    shown = ", ".join(group.runs[:3]) + (", …" if count > 3 else "")
    runs = "1 run" if count == 1 else f"{count} runs"
    return f"Left out of {group.model}: {runs} {_LEFT_OUT[group.reason]}: {shown}"
