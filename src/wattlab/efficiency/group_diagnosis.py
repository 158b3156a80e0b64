"""One verdict for several boards: of those that worked, while they worked."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from wattlab.efficiency.board_use import Use, mean_of
from wattlab.efficiency.diagnosis import diagnose
from wattlab.schema.diagnosis import Diagnosis, Evidence, Verdict

_COLLECT_MORE = (
    "Collect SM, tensor and memory activity: DCGM_FI_PROF_SM_ACTIVE, _PIPE_TENSOR_ACTIVE and "
    "_DRAM_ACTIVE in dcgm-exporter, or `dcgmi dmon -e 203,1002,1004,1005`."
)
_UNLIKE = (
    "The GPUs do unlike work. Look at each job's verdict; within one job, check how the work is "
    "divided."
)


def diagnosis(uses: Sequence[Use], *, one_job: bool = False) -> Diagnosis | None:
    """A mean over unlike boards describes none of them, so each is judged and most decide.

    Within a job one throttled board is enough, since it holds back every rank.
    """
    groups: dict[Verdict, list[Use]] = defaultdict(list)
    worked = seen = 0.0
    for use in uses:
        if (part := use.at_work or use).working:
            groups[_judge([part]).verdict].append(part)
            worked, seen = worked + part.weight, seen + use.weight
    if not groups:
        return None
    notes = [
        f"{verdict.replace('_', ' ')} on {len(group):,} of the working GPUs"
        for verdict, group in groups.items()
        if len(groups) > 1
    ]
    if worked < 0.99 * seen:
        notes.append(f"judged on the {worked / seen:.0%} of their time in which the GPUs had work")
    times = {verdict: sum(use.weight for use in group) for verdict, group in groups.items()}
    verdict = max(times, key=times.__getitem__)
    if one_job and "throttled" in groups:
        verdict = "throttled"
    elif 2 * times[verdict] <= worked:
        return Diagnosis("not_enough_evidence", tuple(notes), _UNLIKE)
    found = _judge(groups[verdict])
    if found.verdict != verdict:  # boards can share a verdict for unlike reasons
        found = _judge(groups[verdict][:1])
    return replace(found, evidence=(*found.evidence, *notes))


def _judge(uses: Sequence[Use]) -> Diagnosis:
    figures: dict[str, Any] = {f.name: mean_of(uses, f.name) for f in fields(Evidence)}
    found = diagnose(Evidence(**figures | {"gpus": len(uses)}))
    if found.verdict == "not_enough_evidence" and figures["sm_active_percent"] is None:
        return replace(found, next_step=_COLLECT_MORE)  # a cluster has no spans to add counts to
    return found
