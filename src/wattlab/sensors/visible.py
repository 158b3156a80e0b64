"""Which cards `CUDA_VISIBLE_DEVICES` gives a job. NVML lists them all, whatever it says."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Selected(NamedTuple):
    uuid: str
    shared: bool
    """Only a MIG instance of the card is the job's."""
    by_index: bool = False


def select_cards(
    visible: str | None, uuids: Sequence[str], mig_parent: Callable[[str], str | None]
) -> list[Selected]:
    """Follow CUDA: the list ends at its first invalid entry, and a repeated entry voids it."""
    if visible is None:
        return [Selected(uuid, shared=False) for uuid in uuids]
    chosen: dict[str, Selected] = {}
    for entry in (part.strip() for part in visible.split(",")):
        card = _resolve(entry, uuids, mig_parent)
        if card is None:
            break
        if card.uuid in chosen and not card.shared:  # two instances of one card are no repeat
            return []
        chosen[card.uuid] = card
    return list(chosen.values())


def _resolve(
    entry: str, uuids: Sequence[str], mig_parent: Callable[[str], str | None]
) -> Selected | None:
    if number := re.match(r"\+?[0-9]{1,9}", entry):  # CUDA reads "1gpu" as 1
        index = int(number[0])
        return Selected(uuids[index], shared=False, by_index=True) if index < len(uuids) else None
    shared = entry.startswith("MIG-")
    if entry.startswith("MIG-GPU-"):
        entry = entry.removeprefix("MIG-").partition("/")[0]
    elif shared:
        entry = mig_parent(entry) or ""
    if not entry.startswith("GPU-"):
        return None
    matches = [uuid for uuid in uuids if uuid.lower().startswith(entry.lower())]
    return Selected(matches[0], shared) if len(matches) == 1 else None
