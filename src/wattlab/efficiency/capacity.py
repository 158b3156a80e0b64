"""What a set of devices can do together, and what to say about that figure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from wattlab.efficiency.options import Options
from wattlab.efficiency.peaks import Card, find_card, similar_names
from wattlab.errors import WattlabError
from wattlab.schema.throughput import Peak

SUPPLY = "Give one device's peak with --peak-tflops; `wattlab mfu --measure-peak` measures it."


@dataclass(frozen=True)
class Capacity:
    peak: Peak
    flops_notes: tuple[str, ...]
    bandwidth_notes: tuple[str, ...]


def capacity(devices: Sequence[str], options: Options, dtypes: Sequence[str] = ()) -> Capacity:
    """`devices` has a name for each recorded GPU, and `dtypes` are those that the job named."""
    counts = _counts(devices, options)
    gpus = sum(counts.values()) or options.gpus or 1
    found = {name: find_card(name) for name in counts}
    known = {name: card for name, card in found.items() if card}
    lacking = [_unknown(name) for name in found if name not in known]
    if not counts:
        lacking = ["no GPU is known (--gpu names one)"]
    default = "fp16" if any("bf16" not in card.tflops for card in known.values()) else "bf16"
    dtype = options.dtype or (dtypes[0] if len(dtypes) == 1 else default)

    gb_per_s, bandwidth_notes = None, []
    if options.peak_gb_per_s:
        gb_per_s = options.peak_gb_per_s * gpus
    elif lacking:
        bandwidth_notes = [f"No bandwidth utilisation: {lacking[0]}. Give --peak-gb-per-s."]
    else:
        gb_per_s = sum(card.gb_per_s * counts[name] for name, card in known.items())
        bandwidth_notes = _caveats(known, "gb_per_s")

    lacking += [
        f"{name} has no {dtype} peak (--dtype takes {', '.join(card.tflops)})"
        for name, card in known.items()
        if dtype not in card.tflops
    ]
    if len(dtypes) > 1 and not options.dtype:
        lacking += [f"the job counted FLOPs in {' and '.join(dtypes)} (--dtype picks one peak)"]
    names, notes = tuple(counts), []
    if options.peak_tflops:
        peak = Peak(options.peak_tflops * gpus, gb_per_s, names, gpus, dtype, "given")
    elif lacking:
        peak = Peak(None, gb_per_s, names, gpus, dtype, "unavailable")
        notes = [f"No MFU: {lacking[0]}. {SUPPLY}"]
    else:
        tflops = sum(card.tflops[dtype] * counts[name] for name, card in known.items())
        peak = Peak(tflops, gb_per_s, names, gpus, dtype, "table")
        notes = _caveats(known, dtype)
        if not (options.dtype or dtypes):
            notes.append(f"The {dtype} peak is assumed; --dtype picks another.")
    return Capacity(peak, tuple(notes), tuple(bandwidth_notes))


def _counts(devices: Sequence[str], options: Options) -> dict[str, int]:
    if options.gpu:
        return {options.gpu: options.gpus or len(devices) or 1}
    counts = Counter(devices)
    if options.gpus in (None, len(devices)):
        return counts
    if len(counts) > 1:
        raise WattlabError(f"The run had {' and '.join(counts)}. Say which was used with --gpu.")
    return dict.fromkeys(counts, options.gpus or 1)


def _unknown(name: str) -> str:
    similar = " or ".join(map(repr, similar_names(name)[:6]))
    hint = f" (--gpu takes whole names, such as {similar})" if similar else ""
    return f"the peak of {name[:100]!r} is not known{hint}"


def _caveats(known: dict[str, Card], figure: str) -> list[str]:
    what = "memory bandwidth" if figure == "gb_per_s" else f"{figure} peak"
    return [f"{name}: {card.note}" for name, card in known.items() if card.note] + [
        f"The {what} of {name} is unconfirmed."
        for name, card in known.items()
        if figure in card.unconfirmed
    ]
