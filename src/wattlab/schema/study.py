"""What a study is: its models, and the parameters and metrics of each."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    StrictStr,
    model_validator,
)

MAX_RUNS = 100_000
MAX_PARAMETERS = 200
MAX_EXACT_INTEGER = 2**53

Value = bool | int | float | str
ParameterType = Literal["int", "float", "bool", "choice"]
Scale = Literal["linear", "log"]
Better = Literal["higher", "lower"]


def value_text(value: Value) -> str:
    """A value as a command receives it.

    Floats have no exponent: argparse takes `-1e-05` for an option, and YAML `1e-05` for text.
    """
    if isinstance(value, bool):
        return str(value).lower()
    return format(Decimal(repr(float(value))), "f") if isinstance(value, float) else str(value)


def slug(name: str) -> str:
    """`name`, made safe as one part of a path."""
    return re.sub(r"[^\w.-]+", "_", name).strip("._-")[:50] or "unnamed"


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _number(value: Any) -> Any:
    if not is_number(value) or not abs(value) <= MAX_EXACT_INTEGER:
        raise ValueError(f"expected a number between -2^53 and 2^53, found {value!r:.60}")
    return value


def _text(text: str) -> str:
    if "\0" in text:
        raise ValueError("expected text without a NUL character")
    return text


def _value(value: Any) -> Any:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, bool):
        return value
    if not is_number(value):
        raise ValueError(f"expected a number, text, true or false, found {value!r:.60}")
    return _number(value)


def _key(name: str) -> str:
    if not re.fullmatch(r"\w[\w./@-]{0,99}", name):
        raise ValueError("expected a name of up to 100 letters, digits and _ . / @ -")
    return name


def _repeated(items: Iterable[str]) -> str | None:
    seen = set()
    for item in items:
        if item in seen:
            return item
        seen.add(item)
    return None


_Text = Annotated[StrictStr, AfterValidator(_text)]
_Name = Annotated[StrictStr, Field(min_length=1, max_length=100), AfterValidator(_text)]
_Key = Annotated[StrictStr, AfterValidator(_key)]
_Number = Annotated[int | float, PlainValidator(_number)]
_Value = Annotated[Value, PlainValidator(_value)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Parameter(_Table):
    type: ParameterType
    range: tuple[_Number, ...] | None = None
    values: tuple[_Value, ...] | None = None
    default: _Value | None = None
    scale: Scale = "linear"
    seed: StrictBool | None = None
    """Whether it only seeds a random generator. `None` leaves that to the parameter's name."""
    flag: _Text | None = None
    arg: _Text | None = None
    env: _Text | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_passing()
        needed = {"int": "range", "float": "range", "choice": "values"}.get(self.type)
        for key in ("range", "values"):
            if key != needed and getattr(self, key) is not None:
                raise ValueError(f"a parameter of type {self.type} takes no `{key}`: remove it")
        if needed == "range":
            self._check_range()
        elif needed == "values":
            self._check_values()
        elif not isinstance(self.default, bool | None):
            raise ValueError(f"expected `default` to be true or false, found {self.default!r}")
        numbers = self.range or self.values or (False,)
        if self.scale == "log" and not all(is_number(n) and float(n) > 0 for n in numbers):
            raise ValueError('scale = "log" needs a `range` or `values` of numbers above 0')
        return self

    def _check_passing(self) -> None:
        if sum(way is not None for way in (self.flag, self.arg, self.env)) != 1:
            raise ValueError("expected exactly one of `flag`, `arg` and `env`, to pass the value")
        if self.flag is not None and not re.fullmatch(r"[^\s{}]*[^\s{}=]", self.flag):
            raise ValueError(
                f'expected `flag` to be one word such as "--epochs", found {self.flag!r}. '
                'To join name and value, write arg = "--epochs={}"'
            )
        if self.arg is not None and "{}" not in self.arg:
            raise ValueError('expected {} in `arg` where the value goes, as in "optim.lr={}"')
        if self.env is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.env):
            raise ValueError(f'expected `env` to be a name such as "LR", found {self.env!r}')

    def _check_range(self) -> None:
        if self.range is None or len(self.range) != 2 or not self.range[0] < self.range[1]:
            raise ValueError(
                "expected range = [low, high] with low below high. "
                "A value that never changes belongs in `command`"
            )
        if self.type == "int" and not all(isinstance(end, int) for end in self.range):
            raise ValueError(f"expected whole numbers in `range`, found {list(self.range)}")
        kinds = (int,) if self.type == "int" else (int, float)
        if self.default is not None and type(self.default) not in kinds:
            raise ValueError(f"expected `default` of type {self.type}, found {self.default!r}")

    def _check_values(self) -> None:
        if not self.values:
            raise ValueError('expected the choices in `values`, as in values = ["adam", "sgd"]')
        texts = [value_text(value) for value in self.values]
        if (twice := _repeated(texts)) is not None:
            raise ValueError(f"`values` has {twice!r} twice: remove one")
        if self.default is not None and value_text(self.default) not in texts:
            raise ValueError(f"expected `default` to be one of `values`, found {self.default!r}")


class Metric(_Table):
    pattern: _Text | None = None
    """Its first group is the number. `None` for a metric that the job logs itself."""
    better: Better | None = None
    """`None` leaves the direction to the metric's name."""

    @model_validator(mode="before")
    @classmethod
    def _from_pattern(cls, given: Any) -> Any:
        return {"pattern": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            grouped = self.pattern is None or re.compile(self.pattern).groups > 0
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"expected a regular expression ({error})") from error
        if not grouped:
            raise ValueError(r"expected brackets around the number, as in 'loss: (\S+)'")
        return self


class Model(_Table):
    name: _Name
    command: Annotated[tuple[_Text, ...], Field(min_length=1)]
    parameters: Annotated[dict[_Key, Parameter], Field(max_length=MAX_PARAMETERS)] = {}
    metrics: Annotated[dict[_Key, Metric], Field(max_length=MAX_PARAMETERS)] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        ways = (p.flag or p.arg or f"${p.env}" for p in self.parameters.values())
        if twice := _repeated(way for way in ways if way != "{}"):
            raise ValueError(f"two parameters are passed as {twice}: give each its own")
        return self

    def is_seed(self, parameter: str) -> bool:
        marked = self.parameters[parameter].seed
        named = re.fullmatch(r"(.*[._-])?(seed|random_state)", parameter, re.IGNORECASE)
        return bool(named) if marked is None else marked

    def better(self, metric: str) -> Better:
        words = set(re.split(r"[\W_]+", metric.lower()))
        lower = words & {"loss", "error", "perplexity", "ppl", "mae", "mse", "rmse"}
        return self.metrics[metric].better or ("lower" if lower else "higher")


class Study(_Table):
    """A study file, with the one-model form spelled out as a list of one."""

    name: _Name
    runs: Annotated[StrictInt, Field(ge=1, le=MAX_RUNS)]
    """Configurations of each model."""
    design: Literal["sobol"] = "sobol"
    seed: StrictInt = 0
    timeout_s: Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)] | None = None
    models: Annotated[tuple[Model, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if twice := _repeated(slug(model.name).casefold() for model in self.models):
            raise ValueError(f"two models share the name {twice!r}: rename one")
        if self.planned > MAX_RUNS:
            raise ValueError(f"{self.planned} runs in all is above {MAX_RUNS}: lower `runs`")
        return self

    @property
    def planned(self) -> int:
        return self.runs * len(self.models)
