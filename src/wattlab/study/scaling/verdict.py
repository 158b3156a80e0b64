"""The diagnosis of the largest size."""

from dataclasses import replace

from wattlab.efficiency.diagnosis import POOR_SCALING, Diagnosis, Evidence, diagnose

# These slow a job at any size, and then pass for a cost of communication.
_OTHER_CAUSES = ("input_bound", "pcie_bound", "throttled")


def verdict(efficiency: float | None, exposed: float | None, own: Diagnosis | None) -> Diagnosis:
    """`own` is the run's diagnosis from its sensors."""
    found = diagnose(Evidence(scaling_efficiency=efficiency, communication_share=exposed))
    decided = found.verdict != "not_enough_evidence"
    if decided and exposed is not None:
        return found
    if own and own.verdict != "not_enough_evidence":
        cleared = own.verdict == "communication_bound" and exposed is not None
        if own.verdict in _OTHER_CAUSES or not (decided or cleared):
            return replace(own, evidence=(*own.evidence, *found.evidence))
    return found if decided else replace(found, next_step=_next_step(efficiency, exposed))


def _next_step(efficiency: float | None, exposed: float | None) -> str:
    if efficiency is None and exposed is None:
        return "Give runs at two sizes, or a trace of a job with several ranks."
    if efficiency is not None and efficiency >= POOR_SCALING:
        return "Scaling is not the main loss. `wattlab show` tells how well each GPU is used."
    return (
        "Transfers are not the main loss. Look for a slow rank, shared data loading, "
        "or too small a batch for each device."
    )
