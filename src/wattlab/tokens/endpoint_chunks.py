"""What one event of an OpenAI-compatible stream says."""

from pydantic import BaseModel, Field, ValidationError

from wattlab.errors import WattlabError

MAX_COUNT = 10**9


class _Delta(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None


class _Choice(BaseModel):
    delta: _Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class _Details(BaseModel):
    reasoning_tokens: int | None = Field(None, ge=0, le=MAX_COUNT)


class Usage(BaseModel):
    prompt_tokens: int | None = Field(None, ge=0, le=MAX_COUNT)
    completion_tokens: int | None = Field(None, ge=0, le=MAX_COUNT)
    completion_tokens_details: _Details | None = None


class _Failure(BaseModel):
    message: str | None = None


class Chunk(BaseModel):
    choices: list[_Choice] | None = None
    usage: Usage | None = None
    error: _Failure | str | None = None
    object: str | None = None

    @property
    def answer(self) -> str:
        delta = self._choice.delta or _Delta()
        return delta.content or delta.refusal or self._choice.text or ""

    @property
    def reasoning(self) -> str:
        """Some servers send the same text under both names."""
        delta = self._choice.delta or _Delta()
        return delta.reasoning_content or delta.reasoning or ""

    @property
    def finish_reason(self) -> str | None:
        return self._choice.finish_reason

    @property
    def _choice(self) -> _Choice:
        return self.choices[0] if self.choices else _Choice()


class _Refusal(BaseModel):
    error: _Failure | str | None = None
    message: str | None = None
    detail: str | None = None


def read_chunk(data: str) -> Chunk:
    try:
        chunk = Chunk.model_validate_json(data)
    except ValidationError:
        raise WattlabError(
            f"The server sent an event that is no completion chunk: {data}"
        ) from None
    if chunk.error or chunk.object == "error":
        raise WattlabError(f"The server reported an error: {complaint(data)}")
    return chunk


def complaint(body: str) -> str:
    """The message in an error's body, wherever this server puts it."""
    try:
        found = _Refusal.model_validate_json(body)
    except ValidationError:
        return body
    error = found.error.message if isinstance(found.error, _Failure) else found.error
    return error or found.message or found.detail or body
