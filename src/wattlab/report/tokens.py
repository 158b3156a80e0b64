"""A token session in the terminal."""

from wattlab.report.text import columns, plain
from wattlab.tokens.records import Interaction, TokenReport
from wattlab.tokens.rows import summary_tables, times_line, timing_rows

MAX_INTERACTIONS_SHOWN = 5


def describe_interaction(turn: Interaction) -> str:
    """The timing block of one turn."""
    rows = columns(list(timing_rows(turn)))
    return "\n".join([f"Interaction {turn.interaction_id}", *rows, f"  {times_line(turn)}"])


def describe_tokens(report: TokenReport, *, full: bool = False) -> str:
    """The session's summary. With `full`, after the timing blocks of the last few turns."""
    shown = report.interactions[-MAX_INTERACTIONS_SHOWN:] if full else ()
    title = f"Summary of {report.session_name}" + (f" ({report.model})" if report.model else "")
    if not report.finished:
        title += ": still open, or killed"
    tables = "\n\n".join("\n".join(columns(rows)) for rows in summary_tables(report.summary))
    title = plain(title).replace("\n", r"\n")
    return "\n\n".join([*map(describe_interaction, shown), f"{title}\n{tables}"])
