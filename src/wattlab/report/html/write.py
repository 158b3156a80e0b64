"""`wattlab.write_report`: where a report goes, and what it may replace."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from wattlab.errors import WattlabError
from wattlab.report.footprint import Rates, footprint
from wattlab.report.html.dispatch import page_for
from wattlab.report.html.footprint import with_footprint
from wattlab.report.html.render import SIGNATURE, chart_files, render
from wattlab.report.html.study.options import TableOptions
from wattlab.store.documents import replace_file

_HEAD_BYTES = 200


def write_report(
    path: Path | str,
    output: Path | str | None = None,
    *,
    config: Path | str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    exclude_flagged: bool = False,
    correct_gpu_energy: bool = False,
    charts: Path | str | None = None,
    chart_format: str | None = None,
    carbon_intensity: float | None = None,
    price: float | None = None,
    pue: float | None = None,
    currency: str | None = None,
) -> Path:
    """Write the HTML report of a run, a chat, a study, a table or a cluster. Returns its path.

    The keywords are the options of `wattlab report`.
    """
    rates = Rates(carbon_intensity, price, pue, currency)
    if chart_format not in (None, "svg", "pdf"):
        raise WattlabError(f"--chart-format {chart_format} is not known. Give svg or pdf.")
    if chart_format and charts is None:
        raise WattlabError("--chart-format needs a folder for the charts. Add --charts DIR.")
    source = Path(path)
    if not os.path.exists(source):
        raise WattlabError(f"{source} does not exist. Give a run, a chat, a study or a table.")
    if source.suffix == ".toml" and source.is_file():
        raise WattlabError(f"{source} holds no results. Give the folder that the study wrote.")
    target = Path(output) if output else _beside(source)
    _check_replaceable(target)

    options = TableOptions(
        config, columns, encoding, decimal, dates, exclude_flagged, correct_gpu_energy
    )
    page, result = page_for(source, options)
    if rates.given:
        if result is None:
            raise WattlabError(f"{source} has no total energy. Leave out the rates.")
        page = with_footprint(page, footprint(result, **vars(rates)))
    files = {target: render(page).encode(errors="replace")}
    if charts is not None:
        drawn = chart_files(page, "pdf" if chart_format == "pdf" else "svg")
        figures = {Path(charts, name): content for name, content in drawn.items()}
        _check_unchanged(figures)
        files |= figures
    for file, content in files.items():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            replace_file(file, content)
        except OSError as error:
            raise WattlabError(
                f"Cannot write {file}: {error.strerror}. Choose another place with "
                f"{'-o' if file == target else '--charts'}."
            ) from error
    return target


def _beside(source: Path) -> Path:
    return source / "report.html" if source.is_dir() else source.with_suffix(".report.html")


def _check_replaceable(target: Path) -> None:
    if os.path.isdir(target):
        raise WattlabError(f"{target} is a folder. Name a file, as in -o {target}/report.html.")
    if target.suffix.lower() in (".pdf", ".svg", ".png"):
        raise WattlabError(
            f"A report is HTML, so {target} would not open. End its name with .html; "
            "--charts DIR saves the charts as SVG or PDF."
        )
    if os.path.lexists(target) and SIGNATURE.encode() not in _start_of(target, _HEAD_BYTES):
        raise WattlabError(
            f"{target} exists and is not a wattlab report, so it is kept. "
            "Name another file with -o."
        )


def _check_unchanged(figures: Mapping[Path, bytes]) -> None:
    """A chart that differs may have been edited for a paper."""
    for file, content in figures.items():
        if os.path.lexists(file) and _start_of(file, len(content) + 1) != content:
            raise WattlabError(
                f"{file} exists and differs from the new chart, so it is kept. "
                "Remove it, or name another folder with --charts."
            )


def _start_of(file: Path, size: int) -> bytes:
    try:
        if not file.is_file():
            return b""
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError:
        return b""
