"""A diagnosis from readings: of the cards that worked, while they worked."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from wattlab.efficiency.diagnosis import diagnose
from wattlab.recording.evidence import card_evidence, job_cpu_percent, mean_evidence
from wattlab.recording.working_time import working_time
from wattlab.schema.diagnosis import Diagnosis, Evidence, Verdict
from wattlab.schema.record import Device
from wattlab.schema.throughput import Efficiency
from wattlab.store.readings import Readings
from wattlab.timeline.series import Window

# NVML's utilisation is a mean over up to a second, so less work than this is mostly its edges.
LEAST_WORK_S = 2.0
OTHERS_PERCENT = 10.0


def diagnose_readings(
    cards: Sequence[Device], readings: Readings, window: Window, job: Efficiency | None = None
) -> Diagnosis:
    """`job` adds its MFU, and its memory bandwidth where the cards give none."""
    uuids, work = working_time([card.id for card in cards], readings, window)
    used = [card for card in cards if card.id in uuids] or cards
    if obstacle := _obstacle(used, readings, work):
        return Diagnosis("not_enough_evidence", obstacle[:1], obstacle[1])
    each = {card.id: card_evidence(card, readings, work) for card in used}
    if not uuids:
        return diagnose(mean_evidence(list(each.values())))
    cpu_percent = job_cpu_percent(readings, work)
    notes = [f"judged on the {work.duration_s:.1f} s in which the GPU worked"]
    shares = job or Efficiency()
    if len(used) < len(cards):
        notes.append(f"{len(cards) - len(used)} of the {len(cards)} GPUs stood idle, left out")
        shares = Efficiency()  # they may be of the idle cards' peaks too

    def judge(group: Sequence[Evidence]) -> Diagnosis:
        mean = mean_evidence(group)
        if mean.memory_bandwidth_percent is None and shares.mbu is not None and shares.mbu <= 1:
            mean = replace(mean, memory_bandwidth_percent=100 * shares.mbu)
        return diagnose(replace(mean, gpus=len(used), mfu=shares.mfu, host_cpu_percent=cpu_percent))

    found = _agreed(each, judge)
    return replace(found, evidence=(*found.evidence, *notes))


def _agreed(
    cards: dict[str, Evidence], judge: Callable[[Sequence[Evidence]], Diagnosis]
) -> Diagnosis:
    """A mean over unlike cards describes none of them, so each card is judged and most decide.

    One throttled card is enough, since it holds back every rank.
    """
    groups: dict[Verdict, list[str]] = {}
    for uuid, evidence in cards.items():
        groups.setdefault(judge([evidence]).verdict, []).append(uuid)
    deciding = groups.get("throttled") or max(groups.values(), key=len)
    split = tuple(
        f"{verdict.replace('_', ' ')} on {', '.join(uuid[:12] for uuid in uuids)}"
        for verdict, uuids in groups.items()
        if len(groups) > 1
    )
    if "throttled" not in groups and 2 * len(deciding) <= len(cards):
        step = "The cards do unlike work. If they should not, check how the work is divided."
        return Diagnosis("not_enough_evidence", split, step)
    found = judge([cards[uuid] for uuid in deciding])
    if groups.get(found.verdict) is not deciding:  # cards can share a verdict for unlike reasons
        found = judge([cards[deciding[0]]])
    return replace(found, evidence=(*found.evidence, *split))


def _obstacle(cards: Sequence[Device], readings: Readings, work: Window) -> tuple[str, str] | None:
    """Why the readings say nothing about this job, and what to do about it."""
    if any(card.shared for card in cards):
        return "the card is split by MIG", "The counters are the whole card's. Run on a whole card."
    others = (readings.series(card.id, "others_use_percent").within(work).mean() for card in cards)
    if (others_percent := max(percent or 0.0 for percent in others)) > OTHERS_PERCENT:
        return (
            f"other processes kept the GPU {others_percent:.0f}% busy",
            "The counters include their work. Run the job with the card to itself.",
        )
    if work.duration_s < LEAST_WORK_S:
        return f"under {LEAST_WORK_S:g} s of GPU work", "Measure a longer stretch of work."
    return None
