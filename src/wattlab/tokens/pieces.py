"""The text that each token adds to a reply."""

from typing import Any

INCOMPLETE = "\ufffd"
CONTEXT_TOKENS = 6
# A character has at most four bytes; past this, the bytes that are waiting will never make one.
MAX_WAITING_TOKENS = 8


class Pieces:
    """Decodes a token after those before it, since spaces and split characters depend on them."""

    def __init__(self, tokenizer: Any, prompt: list[int]) -> None:
        self._tokenizer = tokenizer
        self._ids = prompt[-CONTEXT_TOKENS:]
        while INCOMPLETE in self._decode():  # half a character would spoil the bytes after it
            del self._ids[0]
        self._settled = len(self._ids)
        self._shown = self._decode()

    def add(self, token_id: int) -> str:
        """Empty while a character is incomplete, and for a special token."""
        self._ids.append(token_id)
        text = self._decode()
        if text.endswith(INCOMPLETE) and len(self._ids) - self._settled < MAX_WAITING_TOKENS:
            whole = text.rstrip(INCOMPLETE)
            new = whole[len(self._shown) :]
            self._shown += new
            return new
        new = text[len(self._shown) :]
        if new:
            del self._ids[: self._settled]
        else:  # a special token is no context for the next one's leading space
            del self._ids[CONTEXT_TOKENS + MAX_WAITING_TOKENS : -1]
        self._settled, self._shown = len(self._ids), self._decode()
        return new

    def rest(self) -> str:
        """What is left of a character that the reply ended in."""
        return self._decode()[len(self._shown) :]

    def _decode(self) -> str:
        text: str = self._tokenizer.decode(
            self._ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text
