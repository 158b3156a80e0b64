"""The configurations that earlier CSV files have results for."""

import csv
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.schema.fields import Value, value_text
from wattlab.schema.parameter import Parameter
from wattlab.schema.study import Mode, Model

MAX_FILE_BYTES = 2**30

_TRUTH = {"true": True, "1": True, "1.0": True, "yes": True}
_TRUTH |= {"false": False, "0": False, "0.0": False, "no": False}
_BLANK = {"", "nan", "none", "null", "na", "n/a"}


@dataclass(frozen=True)
class EarlierRun:
    repository: str
    model: str
    mode: Mode
    values: dict[str, Value]
    """Without those whose cell is blank."""


def read_history(path: Path, models: Mapping[tuple[str, str], Model]) -> list[EarlierRun]:
    """The runs of `models` in `path`, without those that failed or have no energy."""
    runs = []
    for line, row in _rows(path):
        try:
            if run := _run(_merged(row), models):
                runs.append(run)
        except ValueError as error:
            raise WattlabError(f"{path}: line {line}: {error}.") from error
    return runs


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
            raise WattlabError(f"{path} is not a CSV file of up to 1 GiB. Check the path.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            delimiter = max(",;\t", key=file.readline(2**20).count)
            file.seek(0)
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
            header = [name.strip().lower() for name in next(reader, [])]
            _check_header(path, header)
            for cells in reader:
                if any(cells[len(header) :]):
                    raise csv.Error(f"line {reader.line_num} has more cells than the header")
                texts = ("" if c.strip().lower() in _BLANK else c.strip() for c in cells)
                yield reader.line_num, dict(zip(header, texts, strict=False))
    except OSError as error:
        raise WattlabError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise WattlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except csv.Error as error:
        raise WattlabError(f"{path} is not valid CSV: {error}.") from error


def _check_header(path: Path, header: list[str]) -> None:
    names = {name.removeprefix("fg_") for name in header}
    if not {"repository", "model"} <= names or not any(n.startswith("hyperparam_") for n in names):
        raise WattlabError(
            f"{path}: the first line must name the columns repository, model and hyperparam_*, "
            "as in summary.csv."
        )


def _merged(row: dict[str, str]) -> dict[str, str]:
    """A blank cell takes its `fg_` twin, unless the durations show that to be another run's."""
    durations = [row.get(key) for key in ("duration_seconds", "fg_duration_seconds")]
    known = [_number("duration_seconds", text) for text in durations if text and all(durations)]
    if known and not math.isclose(known[0], known[1], rel_tol=1e-6):
        return {key: text for key, text in row.items() if not key.startswith("fg_")}
    names = {key.removeprefix("fg_") for key in row}
    return {name: row.get(name) or row.get(f"fg_{name}", "") for name in names}


def _run(row: dict[str, str], models: Mapping[tuple[str, str], Model]) -> EarlierRun | None:
    repository, name = (row.get(key, "").removeprefix("'") for key in ("repository", "model"))
    if (model := models.get((repository, name))) is None:
        return None
    energies = [v for k, v in row.items() if k.startswith("energy_") and k.endswith("_joules")]
    if not _truth(row, "training_success", True) or (energies and not any(energies)):
        return None
    if "mode" in row:
        parallel = row["mode"].lower() == "parallel"
    else:
        parallel = _truth(row, "is_parallel", row.get("experiment_id", "").endswith("_parallel"))
    values = {
        key: _value(row, column, parameter)
        for key, parameter in model.parameters.items()
        if row.get(column := f"hyperparam_{key.lower()}")
    }
    return EarlierRun(repository, name, "parallel" if parallel else "solo", values)


def _value(row: dict[str, str], column: str, parameter: Parameter) -> Value:
    text = row[column].removeprefix("'")
    if parameter.type == "bool":
        return _truth(row, column, False)
    if parameter.type == "choice":
        choices = parameter.values or ()
        return next((v for v in choices if text in (str(v), value_text(v))), text)
    return _number(column, text)


def _number(column: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{column}: expected a number such as 0.5, found {text!r:.60}") from None


def _truth(row: dict[str, str], column: str, otherwise: bool) -> bool:
    if not (text := row.get(column)):
        return otherwise
    if text.lower() not in _TRUTH:
        raise ValueError(f"{column}: expected True or False, found {text!r:.60}")
    return _TRUTH[text.lower()]
