"""The options for kWh, CO₂e and cost that `show` and `report` share."""

from typing import Annotated

import typer

_PANEL = "kWh, CO₂e and cost"

CarbonIntensity = Annotated[
    float | None,
    typer.Option(metavar="GRAMS", help="Grams of CO₂e per kWh.", rich_help_panel=_PANEL),
]
Price = Annotated[
    float | None, typer.Option(metavar="AMOUNT", help="Of one kWh.", rich_help_panel=_PANEL)
]
Currency = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Of the price, such as EUR.", rich_help_panel=_PANEL),
]
Pue = Annotated[
    float | None,
    typer.Option(
        metavar="RATIO", help="The building's power usage effectiveness.", rich_help_panel=_PANEL
    ),
]
