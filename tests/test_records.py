"""What earlier versions stored keeps opening, and a newer format is refused by name."""

import json
import re
import shutil
from pathlib import Path

import pytest

import wattlab
from wattlab.store.documents import to_json


@pytest.fixture
def records(tmp_path):
    return shutil.copytree(Path(__file__).parent / "records/format-1", tmp_path / "records")


def assert_holds(new, old, where=""):
    """Everything in `old` is still in `new`."""
    if isinstance(old, dict):
        for key in old.keys() - {"path"}:
            assert_holds(new[key], old[key], f"{where}.{key}")
    elif isinstance(old, list):
        for ours, theirs in zip(new, old, strict=True):
            assert_holds(ours, theirs, f"{where}[]")
    else:
        assert new == old, where


@pytest.mark.parametrize(
    ("load", "path", "document"),
    [
        (wattlab.load, "run", "run/summary.json"),
        (wattlab.load, "nodes", "nodes/summary.json"),
        (wattlab.load_tokens, "tokens", "tokens/tokens.json"),
        (wattlab.load_cluster, "cluster.json", "cluster.json"),
    ],
)
def test_documents_open_whole(records, load, path, document):
    stored = json.loads((records / document).read_text())
    assert_holds(json.loads(to_json(load(records / path))), stored)


@pytest.mark.parametrize(("name", "steps"), [("run", {"step": 12}), ("nodes", {})])
def test_raw_readings_and_spans_give_the_same_summary(records, name, steps):
    stored = wattlab.load(records / name)
    (records / name / "summary.json").unlink()
    rebuilt = wattlab.load(records / name)
    assert rebuilt.energy.gpu.joules == pytest.approx(stored.energy.gpu.joules, rel=0.05)
    assert {name: span.count for name, span in rebuilt.spans.items()} == steps
    assert (rebuilt.status, rebuilt.metrics) == ("completed", stored.metrics)


def test_a_study_opens_and_resumes_with_nothing_to_do(records):
    before = wattlab.load_study(records / "study")
    assert (before.status, before.succeeded) == ("completed", 2)
    assert wattlab.run_study(records / "study.toml", records / "study").attempts == before.attempts


@pytest.mark.parametrize("path", ["table/runs.csv", "table/runs.jsonl", "table/runs.parquet"])
def test_tables_open(records, path):
    table, study = wattlab.read_table([records / path]), wattlab.load_study(records / "study").table
    assert table.models == study.models
    for column in ("run_id", "mode", "hyperparam_epochs", "perf_accuracy", "energy_total_joules"):
        assert list(table.frame[column]) == list(study.frame[column])


@pytest.mark.parametrize(
    "words",
    [
        ["show", "run"],
        ["show", "nodes"],
        ["show", "study"],
        ["show", "tokens"],
        ["audit", "table/runs.csv"],
        ["cluster", "cluster.json"],
    ],
    ids=" ".join,
)
def test_a_newer_format_is_refused_by_name(records, words, wattlab):
    for file in records.rglob("*.json"):
        file.write_text(re.sub(r'"format": ?1\b', '"format": 2', file.read_text()))
    done = wattlab(*words, cwd=records)
    assert done.returncode == 2
    assert "has format 2" in done.stderr
