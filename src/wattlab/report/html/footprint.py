"""kWh, CO₂e and cost, added to a page of any kind."""

from dataclasses import replace

from wattlab.report.footprint import Footprint, footprint_rows
from wattlab.report.html.page import Amount, Block, Bullets, Headline, Page, Section, Table


def with_footprint(page: Page, found: Footprint) -> Page:
    rows = [(label, Amount(text, found.method), how) for label, text, how in footprint_rows(found)]
    blocks: list[Block] = [Table((), rows)] if rows else []
    section = Section("Electricity, CO₂e and cost", [*blocks, Bullets(found.notes)])
    priced = [Headline(*row) for row in rows if row[0] in ("CO₂e", "Cost")]
    return replace(
        page,
        headlines=[*page.headlines, *(priced or [Headline(*row) for row in rows[-1:]])],
        sections=[*page.sections, section],
        methods=" ".join([page.methods, *(_methods(found) if rows else ())]),
    )


def _methods(found: Footprint) -> list[str]:
    rates, sentences = found.rates, []
    if rates.pue:
        sentences.append(f"Facility energy is that energy multiplied by a PUE of {rates.pue:g}.")
    if rates.carbon_intensity is not None:
        sentences.append(
            f"Emissions assume a constant {rates.carbon_intensity:g} g CO₂e per kWh, and leave out "
            "the rest of the machine and its manufacture."
        )
    if rates.price is not None:
        unit = f" {rates.currency}" if rates.currency else ""
        sentences.append(f"Cost assumes {rates.price:g}{unit} per kWh.")
    return sentences
