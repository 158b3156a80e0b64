"""`chat`: what `wattlab chat` does, for a program."""

from collections.abc import Callable, Iterable
from pathlib import Path

from wattlab.tokens.chat_options import DEFAULT_MAX_NEW_TOKENS, DEFAULT_TIMEOUT_S, ChatOptions
from wattlab.tokens.chat_session import ChatSession
from wattlab.tokens.records import TokenReport


def chat(
    prompts: str | Iterable[str],
    folder: Path | str | None = None,
    *,
    model: str | None = None,
    url: str | None = None,
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS,
    temperature: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    history: bool = True,
    keep_text: bool = True,
    on_text: Callable[[str], object] | None = None,
) -> TokenReport:
    """Time each token of the replies to `prompts`, and save the report in `folder`.

    They come from a local `model` (GPT-2 by default), or from the OpenAI-compatible endpoint at
    `url`, whose key is read from `OPENAI_API_KEY`. `on_text` gets each answer as it is written.
    An error or Ctrl-C is raised once the turns so far are saved.
    """
    options = ChatOptions(
        model, url, max_new_tokens, temperature, seed, device, timeout_s, history, keep_text
    )

    def write(text: str, reasoning: bool) -> None:
        if on_text is not None and not reasoning:
            on_text(text)

    with ChatSession(options, folder) as session:
        for prompt in [prompts] if isinstance(prompts, str) else prompts:
            session.ask(prompt, write)
    return session.monitor.close()
