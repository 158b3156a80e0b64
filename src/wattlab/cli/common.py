"""Options and output that several commands share."""

from typing import Annotated, Any

import typer

from wattlab.store.documents import to_json

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
StrictFlag = Annotated[
    bool, typer.Option("--strict", help="Refuse to start unless CPU and GPUs can be measured.")
]
WattsPerThread = Annotated[
    float | None,
    typer.Option(
        metavar="WATTS",
        envvar="WATTLAB_WATTS_PER_THREAD",
        help="Power of one busy thread, for the estimate used when no CPU sensor can be read.",
    ),
]


def print_json(document: Any) -> None:
    print(to_json(document))
