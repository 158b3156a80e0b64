"""The sources and reading options that every command on a run table shares."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wattlab.errors import WattlabError

if TYPE_CHECKING:
    from wattlab.schema.table import RunTable

_PANEL = "Reading"

Sources = Annotated[
    list[Path],
    typer.Argument(metavar="SOURCE...", help="Studies, folders of results, and tables of runs."),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="MODELS_CONFIG",
        help="A models_config.json, for each model's parameters and their defaults.",
        rich_help_panel=_PANEL,
    ),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=THEIRS",
        help="What a file's column holds, as in energy_total_kwh=Energy. May be repeated.",
        rich_help_panel=_PANEL,
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of text files, such as gbk.", rich_help_panel=_PANEL),
]
Decimal = Annotated[
    str | None,
    typer.Option(metavar="point|comma", help="The decimal mark.", rich_help_panel=_PANEL),
]
Dates = Annotated[
    str | None,
    typer.Option(metavar="dmy|mdy", help="How to read 01/02/2025.", rich_help_panel=_PANEL),
]


def load_sources(
    sources: list[Path],
    config: Path | None = None,
    columns: list[str] | None = None,
    encoding: str | None = None,
    decimal: Any = None,
    dates: Any = None,
) -> "RunTable":
    """The run table, from the values of the options above, in their order."""
    from wattlab.formats.sources import read_sources

    return read_sources(
        sources,
        config,
        columns=column_names(columns),
        encoding=encoding,
        decimal=decimal,
        dates=dates,
    )


def column_names(columns: list[str] | None) -> dict[str, str]:
    names: dict[str, str] = {}
    for pair in columns or ():
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not theirs or ours in names:
            raise WattlabError(
                f"--column {pair}: expected OURS=THEIRS, once for each of our names, "
                "as in duration_seconds=Time."
            )
        names[ours] = theirs
    return names
