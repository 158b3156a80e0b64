"""Runs that shared their GPU with something that nobody recorded.

A job leaves its GPU idle at some moment, if only while it starts. Another job raises that floor.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from wattlab.analysis.audit.base import CHANCE, COST, Finding, counted, finding, some, span, split

FLOOR = "energy_gpu_min_watts"
_MEAN = "energy_gpu_avg_watts"
_MIN_RISE = 1.3
_MIN_GAP_OF_PEAK = 0.05
_LOADED_OF_PEAK = 0.35
_BUSY_SHARE = 0.8
_ADVICE = "Repeat them on an idle machine (`wait_for_idle`); until then use --exclude-flagged."


def busy_gpu(rows: pd.DataFrame) -> Iterator[Finding]:
    for host in split(rows, "host"):
        solo = host[(host["mode"] == "solo") & (host[FLOOR] > 0)]
        busy = _busy(solo)
        if not busy.any():
            continue
        batches = some(solo["batch"][busy].dropna().astype(str))
        message = (
            f"In {counted(busy.sum(), 'solo run')} the GPU was busy with something else: its "
            f"lowest power was {span(solo[FLOOR][busy], 'W')}, against "
            f"{span(solo[FLOOR][~busy], 'W')} in the others."
        ) + (f" Batch: {batches}." if batches else "")
        yield finding("busy_device", solo[busy], message, _ADVICE, COST)
        if len(beside := _meanwhile(host, busy)):
            message = (
                f"{counted(len(beside), 'more run')} took place while the GPU was busy, and "
                "probably shared it too. In a parallel run, its own background hides the sign."
            )
            yield finding("busy_period", beside, message, _ADVICE, COST)


def _busy(solo: pd.DataFrame) -> pd.Series:
    raised: pd.Series = pd.Series(False, solo.index)
    telling = raised.copy()
    peak_w = float(solo[["energy_gpu_max_watts", _MEAN, FLOOR]].max(axis=1).quantile(0.9))
    judged: list[pd.DataFrame] = []
    unjudged: list[pd.DataFrame] = []
    for own in split(solo, "repository", "model"):
        high = own[FLOOR] > _last_usual_w(own[FLOOR], peak_w)
        raised[own.index] = high
        (judged if high.any() else unjudged).append(own[~high])
        # A floor can also be high because sampling began late. Then the mean is as usual.
        costlier = own[_MEAN][high].median() > 1.1 * own[_MEAN][~high].median()
        telling[own.index] = high & (costlier | (own[FLOOR] > _LOADED_OF_PEAK * peak_w))
    if not raised.any():
        return raised
    ceiling_w = _MIN_RISE * max(own[FLOOR].median() for own in judged)
    busy: pd.Series = telling & (solo[FLOOR] > ceiling_w)
    if _bunched(raised):
        busy |= raised & (raised.rolling(5, center=True, min_periods=1).sum() >= 3)
    for batch in split(solo[solo["batch"].notna()], "batch"):
        inside, size = int(raised[batch.index].sum()), len(batch)
        chance = stats.hypergeom.sf(inside - 1, len(solo), int(raised.sum()), size)
        if chance < CHANCE and inside >= size / 3:
            # This includes a model that ran nowhere else, and so has no usual floor of its own.
            alone = [own.index for own in unjudged if own.index.isin(batch.index).all()]
            strangers = batch.index.isin([row for index in alone for row in index])
            busy[batch.index] |= raised[batch.index] | (strangers & (batch[FLOOR] > ceiling_w))
    return busy


def _last_usual_w(floors: pd.Series, peak_w: float) -> float:
    """The floor below the first gap that is too wide for the scatter of those under it."""
    ordered = np.sort(floors.to_numpy(float))
    wide = np.flatnonzero(np.diff(ordered) > _MIN_GAP_OF_PEAK * peak_w) + 1
    for cut in wide[wide >= max(3, len(ordered) / 5)]:
        low, high = ordered[:cut], ordered[cut:]
        error = low.std(ddof=1) * (1 + 1 / cut) ** 0.5
        if (
            high[0] - low[-1] > 2 * error
            and np.median(high) - low.mean() > stats.t.isf(CHANCE / len(ordered), cut - 1) * error
            and high[0] > _MIN_RISE * np.median(low)
        ):
            return float(low[-1])
    return np.inf


def _bunched(raised: pd.Series) -> bool:
    """Whether raised floors follow each other more than chance allows (an exact runs test)."""
    count = int(raised.sum())
    stretches = int((raised & ~raised.shift(fill_value=False)).sum())
    chance = stats.hypergeom.cdf(stretches, len(raised), len(raised) - count + 1, count)
    return bool(chance < CHANCE)


def _meanwhile(host: pd.DataFrame, busy: pd.Series) -> pd.DataFrame:
    """The other runs of a busy batch, and parallel runs amid three or more busy solo runs."""
    lengths = busy.groupby((busy != busy.shift()).cumsum()).transform("size")
    state = (busy & (lengths >= 3)).astype(float).reindex(host.index)
    amid = (host["mode"] == "parallel") & (state.ffill() == 1) & (state.bfill() == 1)
    batches = busy.groupby(host["batch"][busy.index]).agg(["sum", "mean"])
    spoilt = batches.index[(batches["sum"] >= 3) & (batches["mean"] >= _BUSY_SHARE)]
    inside = (amid & host["_time"].notna()) | host["batch"].isin(spoilt)
    return host[inside & ~busy.reindex(host.index, fill_value=False)]
