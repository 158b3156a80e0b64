"""One interaction while it is under way. A token costs a reading of the clock and an append."""

from collections.abc import Callable, Iterable, Mapping
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, Self

from wattlab.errors import WattlabError
from wattlab.recording.marks import span, synchronise
from wattlab.tokens.draft import INTERACTION_SPAN, WARMUP_SPAN, Draft
from wattlab.tokens.records import Interaction

if TYPE_CHECKING:
    from wattlab.tokens.streamer import Streamer

MAX_CHUNK_TOKENS = 100_000


class Turn:
    """Made by `TokenMonitor.interaction`, which starts its clock. Use it in a `with` block.

    Set `response` where the tokens' texts do not add up to it, and `finish_reason` where it is
    known. Otherwise an exception gives the reason `error`, and Ctrl-C gives `interrupted`; either
    way the tokens so far are kept and the exception goes on.
    """

    def __init__(
        self,
        draft: Draft,
        keep: Callable[["Turn", list[Draft]], tuple[Interaction, ...]],
        sync: bool | Callable[[], object],
    ) -> None:
        self.response: str | None = None
        self.finish_reason: str | None = None
        self.metadata = draft.metadata
        self._draft, self._keep, self._sync = draft, keep, sync
        self._streamer: Streamer | None = None
        self._results: tuple[Interaction, ...] | None = None
        self._span = span(WARMUP_SPAN if draft.warmup else INTERACTION_SPAN, sync=sync or _no_wait)
        self._span.__enter__()
        draft.start_ns = draft.encoded_ns = self._now_ns()

    def encoded(self, prompt_tokens: int | None = None) -> None:
        """The prompt has been tokenised: the time so far is `encode_time_ms`."""
        if self._draft.arrivals:
            raise WattlabError("`encoded()` came after a token. Call it before the first one.")
        self._draft.encoded_ns = self._now_ns()
        self.usage(prompt_tokens=prompt_tokens)

    def token(
        self,
        token_id: int | None = None,
        text: str | bytes | None = None,
        *,
        count: int | None = 1,
        reasoning: bool = False,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """A token has arrived; or a chunk of `count` tokens, with `None` for an unknown number.

        Bytes are read as UTF-8, and a character belongs to the token that completes it.
        """
        if self._results is not None:
            raise WattlabError("This interaction has ended. Begin another with `interaction()`.")
        if count != 1 and count is not None:
            count = _whole("count", count, least=1, most=MAX_CHUNK_TOKENS)
        if token_id is not None and type(token_id) is not int:
            token_id = _whole("token_id", token_id)  # reading a GPU's tensor waits for it
        if self._sync:
            synchronise(self._sync)
        extra = dict(metadata) if metadata else None
        self._draft.arrivals.append((monotonic_ns(), token_id, text, count, reasoning, extra))

    def usage(
        self,
        *,
        prompt_tokens: int | None = None,
        completion_tokens: int | None = None,
        reasoning_tokens: int | None = None,
    ) -> None:
        """The source's own counts. `completion_tokens` includes those of reasoning."""
        if prompt_tokens is not None:
            self._draft.prompt_tokens = _whole("prompt_tokens", prompt_tokens)
        if completion_tokens is not None:
            self._draft.completion_tokens = _whole("completion_tokens", completion_tokens)
        if reasoning_tokens is not None:
            self._draft.reasoning_tokens = _whole("reasoning_tokens", reasoning_tokens)

    def streamer(
        self,
        tokenizer: Any,
        *,
        on_text: Callable[[str], object] | None = None,
        eos_token_id: int | Iterable[int] | None = None,
    ) -> "Streamer":
        """For one call of `generate(streamer=...)`. `on_text` gets the reply as it is written."""
        from wattlab.tokens.streamer import Streamer

        return Streamer(tokenizer, self, on_text, eos_token_id)

    def end(self, finish_reason: str | None = None) -> None:
        """What leaving the `with` block does. Ending again does nothing."""
        if self._results is not None:
            return
        draft = self._draft
        draft.response, draft.finish_reason = self.response, self.finish_reason or finish_reason
        self._results = ()
        drafts = [draft]
        try:
            draft.end_ns = monotonic_ns()
            if self._streamer is not None:
                drafts = self._streamer.rows(draft)
        finally:
            self._span.__exit__(True, None, None)  # the GPU was awaited at the last token
            self._results = self._keep(self, drafts)

    def discard(self) -> None:
        """End the turn and leave it out of the record, as for a request that will be retried."""
        if self._results:
            raise WattlabError("This interaction is already saved. Discard it inside the block.")
        if self._results is None:
            self._span.__exit__(True, None, None)
            self._results = self._keep(self, [])

    @property
    def result(self) -> Interaction:
        """The record, once the turn has ended. Of a batch, the first row's."""
        if self._results is None:
            raise WattlabError("This interaction has not ended. Read `result` after the block.")
        if not self._results:
            raise WattlabError("This interaction was discarded, so it has no `result`.")
        return self._results[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        failed = isinstance(error, Exception)
        self.end(None if error is None else "error" if failed else "interrupted")

    def _now_ns(self) -> int:
        if self._sync:
            synchronise(self._sync)
        return monotonic_ns()


def _no_wait() -> None:
    """A token that Python can read has left the GPU, so the span need not be warned about."""


def _whole(name: str, value: Any, least: int = 0, most: int = 2**53) -> int:
    try:
        number = value.__index__()
    except (AttributeError, TypeError):
        number = None
    if number is None or not least <= number <= most:
        raise WattlabError(
            f"{name} must be a whole number from {least} to {most:,}, not {value!r:.60}."
        )
    return int(number)
