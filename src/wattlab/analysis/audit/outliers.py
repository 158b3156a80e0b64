"""Runs whose time, power or metric is out of line with the model's other runs."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from wattlab.analysis.audit.base import (
    BASIS,
    CHANCE,
    COST,
    ENERGY,
    Finding,
    by_model,
    counted,
    finding,
    label,
    span,
)
from wattlab.analysis.audit.expected import design, misfit
from wattlab.schema.table import ModelInfo

_MIN_RUNS = 6
_CHANCE_WITHOUT_METRICS = 0.05
_UNBOUNDED = re.compile(r"loss|perplexity|ppl|mse|mae|reward|return", re.IGNORECASE)


def never_trained(rows: pd.DataFrame, models: Sequence[ModelInfo]) -> Iterator[Finding]:
    """A quarter of the time that their settings call for; half, if the metrics are missing too."""
    for model, own in by_model(rows, models):
        x = design(model, own, "mode", "host")
        if len(own) < _MIN_RUNS:
            continue
        metrics = [m.column for m in model.metrics if m.column in own]
        silent = own[metrics].isna().all(axis=1).to_numpy()
        y = np.log(own["duration_seconds"].to_numpy(float))
        found = misfit(x, y, 0.7, math.log(2.5), np.zeros(len(own), bool))
        short = (found.residual < -math.log(4)) & (found.chance < CHANCE)
        if silent.any() and not silent.all():
            second = misfit(x, y, 0.5, math.log(2.5), silent)
            stopped = (second.residual < -math.log(2)) & (second.chance < _CHANCE_WITHOUT_METRICS)
            if (silent & stopped).any():
                short, found = short | (silent & stopped), second
        if short.any():
            message = (
                f"{label(model)}: {counted(short.sum())} reported success after "
                f"{span(own['duration_seconds'][short], 's')}, where runs with such settings take "
                f"about {span(pd.Series([np.exp(np.median((y - found.residual)[short]))]), 's')}."
            )
            if metrics and not silent.all() and (without := (short & silent).sum()):
                message += f" No metric came from {without} of them."
            advice = (
                "Read their logs: a script can exit with 0 after an error. Repeat them, or use "
                "--exclude-flagged. If they stopped early by design, keep them."
            )
            yield finding("never_trained", own[short], message, advice, (*COST, *metrics))


def odd_power(rows: pd.DataFrame, models: Sequence[ModelInfo]) -> Iterator[Finding]:
    for model, own in by_model(rows, models, "mode", "host", *BASIS):
        x = design(model, own, "background")
        if len(own) < _MIN_RUNS:
            continue
        power_w = own["energy_total_joules"] / own["duration_seconds"]
        y = np.log(power_w.to_numpy(float))
        found = misfit(x, y, 0.5, math.log(2), np.zeros(len(own), bool))
        odd = (np.abs(found.residual) > math.log(2.5)) & (found.chance < CHANCE)
        if odd.any():
            message = (
                f"{label(model)}, {own['mode'].iloc[0]}: energy ÷ duration is "
                f"{span(power_w[odd], 'W')} in {counted(odd.sum())}, against "
                f"{span(power_w[~odd], 'W')} in the others."
            )
            advice = "Check for another unit, a wrapped counter, a lost sensor or a hung run."
            yield finding("odd_power", own[odd], message, advice, ENERGY)


def metric_scales(rows: pd.DataFrame, models: Sequence[ModelInfo]) -> Iterator[Finding]:
    """Fractions beside percentages or counts. A loss may explode by itself, so it is left alone."""
    for model, own in by_model(rows, models):
        for metric in model.metrics:
            if metric.column not in own or _UNBOUNDED.search(metric.name):
                continue
            values = own[metric.column].astype(float)
            for limit in (1, 100):
                low, high = values[values.between(0, limit)], values[values > limit]
                if low.empty or high.empty or not limit / 20 < low.max() < high.min() / 10:
                    continue
                percent = high.max() <= 100
                if percent and not _same_but_for_percent(low, high):
                    continue
                wrong, right = (low, high) if percent and len(low) < len(high) else (high, low)
                message = (
                    f"{label(model)}: {metric.column} is on two scales: {span(wrong, '')} in "
                    f"{counted(len(wrong))}, {span(right, '')} in {len(right)}."
                )
                advice = "Convert them to one scale, and check the pattern that reads the metric."
                yield finding(
                    "metric_scale", own.loc[wrong.index], message, advice, [metric.column]
                )
                break


def _same_but_for_percent(low: pd.Series, high: pd.Series) -> bool:
    """A model at chance, such as 0.3% or exactly 1% right, is no fraction among percentages."""
    return bool(low.min() < 1 and 0.75 * high.min() <= 100 * low.median() <= 1.25 * high.max())
