"""A chat in the terminal. What a model writes is shown as text, and can steer nothing."""

from typing import TextIO

from wattlab.report.text import plain
from wattlab.report.tokens import describe_interaction
from wattlab.tokens.chat_options import Source
from wattlab.tokens.records import Interaction


class Transcript:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        self._reasoning: bool | None = None  # None between replies

    def say(self, text: str) -> None:
        print(plain(text), file=self.stream, flush=True)

    def write(self, text: str, reasoning: bool) -> None:
        shown = "\t".join(map(plain, text.split("\t")))
        if reasoning != self._reasoning:
            label = "Reasoning: " if reasoning else "Model: "
            shown = ("" if self._reasoning is None else "\n") + label + shown
            self._reasoning = reasoning
        print(shown, end="", file=self.stream, flush=True)

    def end_reply(self, turn: Interaction | None) -> None:
        if self._reasoning is not None:
            self.say("")
        self._reasoning = None
        if turn is None:
            return
        self.say(f"\n{describe_interaction(turn)}")
        if dropped := turn.metadata.get("turns_dropped"):
            self.say(f"  Oldest turns dropped from the history, to fit the window: {dropped}.")
        if turn.finish_reason == "context_window":
            self.say("  The reply ended because the context window is full.")
        self.say("")


def describe_source(source: Source, *, history: bool) -> str:
    place = f"at {source.metadata['url']}" if source.remote else f"on {source.metadata['device']}"
    if not source.converses:
        manner = "It continues each prompt, with no chat template or history."
    else:
        manner = "It sees the earlier turns." if history else "It sees each prompt alone."
    return f"{source.name or 'The model'} {place}. {manner}".replace("\n", r"\n")
