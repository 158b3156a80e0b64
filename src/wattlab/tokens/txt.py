"""`tokens.txt`. Users' text is quoted as Python does, so it is safe to print the file."""

from collections.abc import Sequence

from wattlab.tokens.records import Interaction, Session, TokenReport
from wattlab.tokens.rows import Row, summary_tables, timing_rows

_TOKEN_LINE = "  %6d %10.2f %7s  %s%s"  # faster than an f-string with widths


def heading(session: Session) -> str:
    model = "" if session.model is None else f"Model: {session.model!r}\n"
    return f"Session: {session.session_name!r}\n{model}Started: {session.started_at}\n"


def interaction(turn: Interaction) -> str:
    lines = [f"\nInteraction {turn.interaction_id}"]
    for label, text in (("Input", turn.user_input), ("Response", turn.response)):
        if text is not None:
            lines.append(f"  {label}: {text!r}")
    lines += _table(list(timing_rows(turn)))
    if turn.tokens:
        lines.append(f"  {'step':>6} {'ms':>10} {'id':>7}  text")
    lines += [
        _TOKEN_LINE
        % (
            token.step,
            token.generation_time_ms,
            "-" if token.token_id is None else token.token_id,
            "-" if token.token_text is None else repr(token.token_text),
            " (reasoning)" if token.reasoning else "",
        )
        for token in turn.tokens
    ]
    return "\n".join(lines) + "\n"


def summary(report: TokenReport) -> str:
    tables = ("\n".join(_table(rows)) for rows in summary_tables(report.summary))
    return "\nSummary\n" + "\n\n".join(tables) + "\n"


def _table(rows: Sequence[Row]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
