"""A session's folder: `tokens.json`, `tokens.txt`, and a journal while the session is open."""

import contextlib
import json
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from wattlab.errors import WattlabError
from wattlab.store.append import AppendFile
from wattlab.store.documents import replace_file
from wattlab.tokens import txt
from wattlab.tokens.records import Interaction, Session, TokenReport
from wattlab.tokens.summary import make_report

REPORT = "tokens.json"
TEXT = "tokens.txt"
JOURNAL = "tokens.jsonl"
# `tokens.json` is rewritten after each of the first turns. Later it is when the session has
# grown GROWTH-fold, or when PAUSE_FACTOR times the last rewrite's cost has passed.
FIRST_TURNS = 10
GROWTH = 4
PAUSE_FACTOR = 1_000
LARGE_KEYS = ("summary", "interactions")

_json = json.JSONEncoder(allow_nan=False, default=vars, check_circular=False).encode


class SessionFiles:
    """Once the folder is claimed, a failing disk gives a warning and does not stop generation."""

    def __init__(self, folder: Path, session: Session) -> None:
        self._folder, self._session = folder, session
        self._tokens = self._size_saved = 0
        self._due_s = 0.0
        self._token_lists: list[str] = []
        self._texts: list[str] = [txt.heading(session)]
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name in (REPORT, TEXT, JOURNAL):
                if os.path.lexists(folder / name):
                    raise WattlabError(
                        f"{folder} already holds {name!r}, and a record is never overwritten. "
                        "Choose another folder."
                    )
            (folder / JOURNAL).touch(exist_ok=False)
        except OSError as error:
            raise WattlabError(
                f"Cannot write in the folder {folder}: {error.strerror}. Choose another."
            ) from error
        self._journal, self._text = AppendFile(folder / JOURNAL), AppendFile(folder / TEXT)
        self._text.write(self._texts[0].encode())
        self._save(make_report(session, (), finished=False))

    def add(self, interactions: Sequence[Interaction]) -> None:
        """Save the last of `interactions`."""
        last = interactions[-1]
        self._token_lists.append(_json(last.tokens))
        self._journal.write(f"{_line(last, self._token_lists[-1])}\n".encode())
        self._texts.append(txt.interaction(last))
        self._text.write(self._texts[-1].encode())
        self._tokens += len(last.tokens)
        size = self._tokens + len(interactions)
        began_s = time.monotonic()
        if (
            len(interactions) <= FIRST_TURNS
            or size >= GROWTH * self._size_saved
            or began_s > self._due_s
        ):
            self._save(make_report(self._session, interactions, finished=False, energy=False))
            self._size_saved = size
            self._due_s = began_s + PAUSE_FACTOR * (time.monotonic() - began_s)

    def close(self, report: TokenReport) -> None:
        self._journal.close()
        self._text.close()
        if self._save(report):
            with self._warning():
                (self._folder / JOURNAL).unlink(missing_ok=True)
                replace_file(self._folder / TEXT, "".join([*self._texts, txt.summary(report)]))

    def _save(self, report: TokenReport) -> bool:
        # A line for each key, since `json` indents only with its slow encoder.
        head = [f'  "{k}": {_json(v)},\n' for k, v in vars(report).items() if k not in LARGE_KEYS]
        summary = ",\n".join(f'    "{k}": {_json(v)}' for k, v in vars(report.summary).items())
        lines = ",\n".join(map(_line, report.interactions, self._token_lists))
        large = f'  "summary": {{\n{summary}\n  }},\n  "interactions": [\n{lines}\n  ]\n'
        text = "".join(["{\n", *head, large, "}\n"])
        with self._warning():
            replace_file(self._folder / REPORT, text)
            return True
        return False

    @contextlib.contextmanager
    def _warning(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"wattlab cannot save the tokens in {self._folder}: {error.strerror}."
            warnings.warn(message, stacklevel=1)


def _line(interaction: Interaction, tokens_json: str) -> str:
    """Tokens are most of the work, so they are turned into JSON once."""
    rest = {key: value for key, value in vars(interaction).items() if key != "tokens"}
    return f'{_json(rest)[:-1]}, "tokens": {tokens_json}}}'
