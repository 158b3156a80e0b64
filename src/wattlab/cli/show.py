"""`wattlab show`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from wattlab.cli.common import JsonFlag, print_json
from wattlab.cli.mfu_options import with_mfu_options
from wattlab.errors import WattlabError


@with_mfu_options
def show(
    path: Annotated[Path, typer.Argument(help="The folder of a run, a study or a chat.")],
    as_json: JsonFlag = False,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="Work a run's summary out again from its readings."),
    ] = False,
    log_pattern: Annotated[
        str | None,
        typer.Option(
            help="Take throughput from the output, as with '(?P<tokens_per_s>\\S+) tok/s'."
        ),
    ] = None,
    span: Annotated[
        str | None, typer.Option(help="Take throughput from the spans of this name alone.")
    ] = None,
    **options: Any,
) -> None:
    """Summarise a run, a study or a session of tokens, finished or not.

    Example: wattlab show runs/first --json
    """
    from wattlab.cli.study import show_study
    from wattlab.recording.results import load
    from wattlab.report.run import describe_run
    from wattlab.store.study import is_study
    from wattlab.tokens.reading import is_session

    options |= {"log_pattern": log_pattern, "span": span}
    if any(value is not None for value in options.values()):
        if is_study(path):
            raise WattlabError(f"{path} is a study. For throughput and MFU, name one of its runs.")
        _show_throughput(path, as_json, rebuild, options)
    elif is_study(path):
        show_study(path, as_json)
    elif is_session(path):
        _show_tokens(path, as_json, rebuild)
    elif as_json:
        print_json(load(path, rebuild=rebuild))
    else:
        print(describe_run(load(path, rebuild=rebuild), full=True))


def _show_throughput(path: Path, as_json: bool, rebuild: bool, options: dict[str, Any]) -> None:
    from wattlab.recording.mfu import throughput
    from wattlab.recording.rejudging import with_throughput
    from wattlab.recording.results import load
    from wattlab.report.run import describe_run

    run = load(path, rebuild=rebuild)
    run = with_throughput(run, throughput(run, **options))
    if as_json:
        print_json(run)
    else:
        print(describe_run(run, full=True))


def _show_tokens(path: Path, as_json: bool, rebuild: bool) -> None:
    """A folder that also holds a run keeps everything that is shown for the run alone."""
    from wattlab.recording.results import load
    from wattlab.report.run import describe_run
    from wattlab.report.tokens import describe_tokens
    from wattlab.store import layout
    from wattlab.tokens.reading import load_tokens

    report = load_tokens(path)
    run = load(path, rebuild=rebuild) if (path / layout.MANIFEST).is_file() else None
    if as_json:
        print_json(vars(report) | (vars(run) if run else {}))
        return
    if run:
        print(describe_run(run, full=True), end="\n\n")
    print(describe_tokens(report, full=True))
