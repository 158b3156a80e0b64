"""Hugging Face's streamer protocol, without importing transformers or torch.

`generate()` calls `put` with the prompt, then with each step's new tokens, then `end`.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from time import monotonic_ns
from typing import Any

from wattlab.errors import WattlabError
from wattlab.tokens.draft import Draft
from wattlab.tokens.pieces import Pieces
from wattlab.tokens.turn import Turn


class Streamer:
    """Fills the turn that it is given, or begins and ends one for each call of `generate()`."""

    def __init__(
        self,
        tokenizer: Any,
        turn: Turn | Callable[[], Turn],
        on_text: Callable[[str], object] | None,
        eos_token_id: int | Iterable[int] | None,
    ) -> None:
        if not hasattr(tokenizer, "decode"):
            raise WattlabError("The streamer needs the model's tokenizer as its first argument.")
        self._tokenizer, self._source, self._on_text = tokenizer, turn, on_text
        eos = getattr(tokenizer, "eos_token_id", None) if eos_token_id is None else eos_token_id
        self._eos = set(eos) if isinstance(eos, Iterable) else {eos}
        self._pad = getattr(tokenizer, "pad_token_id", None)
        self._turn: Turn | None = None
        self._prompts: list[list[int]] = []
        self._steps: list[tuple[int, list[Any]]] = []
        self._live: Pieces | None = None
        self._returned = False

    def put(self, value: Any) -> None:
        # The ids are on the host, so their step is over. Waiting for the whole device as well
        # would be wrong: a compiled model has already queued the next step.
        ids = value.tolist()
        now_ns = monotonic_ns()
        if self._turn is not None and self._is_new_prompt(ids):
            self._turn.end("interrupted")  # the call before this one raised
        if self._turn is None:
            self._begin(ids if ids and isinstance(ids[0], list) else [ids])
            return
        self._steps.append((now_ns, ids))
        if self._live and self._on_text:
            for token_id in _listed(ids[0]):
                if text := self._live.add(token_id):
                    self._on_text(text)

    def end(self) -> None:
        self._returned = True
        if self._live and self._on_text and (rest := self._live.rest()):
            self._on_text(rest)
        if self._turn is not None and self._turn is not self._source:
            self._turn.end()

    def rows(self, whole: Draft) -> list[Draft]:
        """A draft for each row of the batch. The turn calls this as it ends."""
        if not self._returned and self._turn is not self._source:  # it raised, nobody saw when
            whole.end_ns = self._steps[-1][0] if self._steps else whole.encoded_ns
        self._turn = None
        # What every row begins with is no padding, though the id may be the same.
        padding = [_leading(prompt, self._pad) for prompt in self._prompts]
        return [
            self._row(whole, place, prompt[padding[place] - min(padding) :])
            for place, prompt in enumerate(self._prompts)
        ]

    def _begin(self, prompts: list[list[int]]) -> None:
        if isinstance(self._source, Turn) and self._prompts:
            raise WattlabError("A turn's streamer serves one `generate()`. Begin another turn.")
        self._turn = self._source if isinstance(self._source, Turn) else self._source()
        self._turn._streamer = self
        self._prompts, self._steps, self._returned = prompts, [], False
        self._live = Pieces(self._tokenizer, prompts[0]) if self._on_text else None

    def _is_new_prompt(self, ids: list[Any]) -> bool:
        """Plain steps are flat and assisted ones nested, as prompts are; no call mixes the two."""
        nested = bool(ids) and isinstance(ids[0], list)
        if len(ids) != len(self._prompts):
            return True
        return nested and bool(self._steps) and not isinstance(self._steps[0][1][0], list)

    def _row(self, whole: Draft, place: int, prompt: list[int]) -> Draft:
        began_ns = monotonic_ns()
        timed = [(t_ns, token) for t_ns, ids in self._steps for token in _listed(ids[place])]
        batch = len(self._prompts) > 1
        if batch:
            del timed[self._unpadded([token for _, token in timed]) :]
        pieces = Pieces(self._tokenizer, prompt)
        texts = [pieces.add(token) for _, token in timed]
        if texts:
            texts[-1] += pieces.rest()
        row = replace(
            whole,
            arrivals=[
                (t_ns, token, text, 1, False, None)
                for (t_ns, token), text in zip(timed, texts, strict=True)
            ],
        )
        # An encoder-decoder model gives only its start token here, and embeddings give nothing.
        asked = self._tokenizer.decode(prompt, skip_special_tokens=True) or None
        if batch or whole.user_input is None:
            row.user_input = asked
        if batch or whole.prompt_tokens is None:
            row.prompt_tokens = len(prompt) if asked else None
        ended_early = bool(timed) and timed[-1][0] < self._steps[-1][0]
        if ended_early:
            row.finish_reason, row.end_ns = "stop", timed[-1][0]
        elif row.finish_reason is None and timed and timed[-1][1] in self._eos:
            row.finish_reason = "stop"
        if batch:
            row.response = None
            row.metadata = whole.metadata | {"row": place, "batch_size": len(self._prompts)}
        row.end_ns += monotonic_ns() - began_ns
        return row

    def _unpadded(self, ids: list[int]) -> int:
        """A row that has ended is filled with one id until the others have ended too."""
        if not ids:
            return 0
        run_from = len(ids) - _leading(ids[::-1], ids[-1])
        if run_from and ids[run_from - 1] in self._eos:
            return run_from
        if ids[-1] in self._eos:
            return run_from + 1
        return run_from if ids[-1] == self._pad else len(ids)


def _listed(ids: int | list[int]) -> list[int]:
    return ids if isinstance(ids, list) else [ids]


def _leading(ids: list[int], token_id: int | None) -> int:
    return next((place for place, found in enumerate(ids) if found != token_id), len(ids))
