"""The commands, grouped by task."""

from typing import Annotated

import typer

from wattlab._version import __version__
from wattlab.cli.analyze import analyze
from wattlab.cli.audit import audit
from wattlab.cli.cancel import cancel
from wattlab.cli.causal import causal
from wattlab.cli.chat import chat
from wattlab.cli.cluster import cluster
from wattlab.cli.compare import compare
from wattlab.cli.doctor import doctor
from wattlab.cli.exporter import exporter
from wattlab.cli.mfu import mfu
from wattlab.cli.mutate import mutate
from wattlab.cli.report import report
from wattlab.cli.run import run
from wattlab.cli.scaling import scaling
from wattlab.cli.show import show
from wattlab.cli.study import study
from wattlab.cli.table import table
from wattlab.cli.top import top

app = typer.Typer(
    help="What training and serving models costs in energy, time and hardware, and why.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
# Options after the command's first word are the command's own, with or without `--`.
app.command(rich_help_panel="Measure", context_settings={"allow_interspersed_args": False})(run)
app.command(rich_help_panel="Measure")(chat)
app.command(rich_help_panel="Measure")(doctor)
app.command(rich_help_panel="Experiment")(study)
app.command(rich_help_panel="Experiment")(mutate)
app.command(rich_help_panel="Experiment")(cancel)
app.command(rich_help_panel="Explain")(show)
app.command(rich_help_panel="Explain")(report)
app.command(rich_help_panel="Explain")(audit)
app.command(rich_help_panel="Explain")(analyze)
app.command(rich_help_panel="Explain")(causal)
app.command(rich_help_panel="Explain")(table)
app.command(rich_help_panel="Explain")(compare)
app.command(rich_help_panel="Utilisation")(mfu)
app.command(rich_help_panel="Utilisation")(top)
app.command(rich_help_panel="Utilisation")(exporter)
app.command(rich_help_panel="Utilisation")(cluster)
app.command(rich_help_panel="Utilisation")(scaling)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"wattlab {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass
