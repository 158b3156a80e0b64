"""Bringing an ended task's run folders into the study's folder."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.store.documents import read_document
from wattlab.study.executors import ray_spool as spool
from wattlab.study.executors.base import Ended, Report
from wattlab.study.executors.ray_archive import unpack
from wattlab.study.executors.ray_nodes import Node, NodeLost, call, download
from wattlab.study.executors.ray_state import Flight

_INBOX = ".incoming"
_LIST_BYTES = 64 << 20


def collect(folder: Path, flight: Flight, name: str, head: Node, node: Node | None) -> Ended:
    """`name` is the task's folder in each spool. `node` is `None` if it is gone."""
    inbox = folder / _INBOX
    try:
        inbox.mkdir(exist_ok=True)
        if node is not None:
            with suppress(NodeLost):
                return _collect(folder, flight, name, head, node)
        return _collect(folder, flight, name, head, None)
    except OSError as error:
        raise WattlabError(
            f"Cannot write to {folder}: {error.strerror}. The results wait on the cluster."
        ) from error
    finally:
        shutil.rmtree(inbox, ignore_errors=True)


def _collect(folder: Path, flight: Flight, name: str, head: Node, node: Node | None) -> Ended:
    places = [step.place for step in flight.task.steps]
    holders = dict.fromkeys(call(head, spool.listing, name), head)
    if spool.REPORT not in holders and node is not None:
        holders = dict.fromkeys(call(node, spool.salvage, name, places), node) | holders

    def fetch(file: str) -> Path:
        download(holders[file], f"{name}/{file}", folder / _INBOX / file)
        return folder / _INBOX / file

    notes = []
    for place in places:
        if spool.archive_name(place) not in holders or (folder / place).exists():
            continue
        archive, limit_bytes = fetch(spool.archive_name(place)), spool.MAX_RUN_BYTES + _LIST_BYTES
        if links := unpack(archive, folder / place, limit_bytes, outside_links=False):
            notes.append(f"{place}: links that lead out of it were dropped, such as {links[0]!r}.")
        archive.unlink()
        if (folder / place / spool.LEFT_BEHIND).exists():
            notes.append(
                f"{place} is over the limit of {spool.MAX_RUN_BYTES >> 30} GiB, or has too many "
                f"files. Its {spool.LEFT_BEHIND} lists those that stayed on {flight.host}."
            )
    report = Report()
    if spool.REPORT in holders:
        report = read_document(fetch(spool.REPORT), Report)
    lost = None
    if report.error is None and not (spool.REPORT in holders and _all_there(folder, places)):
        lost = f"its Ray {'worker on' if node else 'node'} {flight.host} was lost"
    return Ended(flight.task, replace(report, notes=(*report.notes, *notes)), lost)


def _all_there(folder: Path, places: list[str]) -> bool:
    return all((folder / place).exists() for place in places)
