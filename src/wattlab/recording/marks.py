"""`span` and `log`: what a job calls. They read the clock, and never a sensor."""

from collections.abc import Callable
from contextvars import ContextVar
from time import monotonic_ns
from typing import Any, Self, SupportsFloat, TypeVar

from wattlab.recording import sink
from wattlab.recording.decorating import decorate

F = TypeVar("F", bound=Callable[..., Any])

_enclosing: ContextVar[str | None] = ContextVar("wattlab_span", default=None)


class span:
    """Mark a stretch of work, as a context manager or a decorator.

    Spans of one name are summed, with their `counts` (`samples`, `tokens`, `flops`, or any other
    word). A GPU runs behind the code that feeds it: `sync=True` waits for PyTorch's current CUDA
    device at both edges, and a function given as `sync` is called there instead. When nothing is
    recording, a span does nothing.
    """

    __slots__ = ("_counts", "_name", "_parent", "_start_ns", "_sync")

    def __init__(
        self, name: str, /, *, sync: bool | Callable[[], object] = False, **counts: SupportsFloat
    ) -> None:
        self._name = name if type(name) is str else str(name)
        self._sync = sync
        self._counts = counts

    def add(self, **counts: SupportsFloat) -> None:
        """Add counts that are known only once the work is under way."""
        so_far: dict[str, Any] = self._counts
        more = {
            key: so_far[key] + value if key in so_far else value for key, value in counts.items()
        }
        self._counts = so_far | more

    def __enter__(self) -> Self:
        if sink.current is None:
            self._start_ns = 0
            return self
        self._parent: str | None = _enclosing.get()
        _enclosing.set(self._name)
        if self._sync:
            synchronise(self._sync)
        self._start_ns = monotonic_ns()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if not self._start_ns:
            return
        _enclosing.set(self._parent)
        if self._sync and kind is None:  # after a CUDA error, waiting would raise another
            synchronise(self._sync)
        if (target := sink.current) is not None:
            synchronised = self._sync is not False
            target.put(
                (
                    self._name,
                    self._parent,
                    self._start_ns,
                    monotonic_ns(),
                    self._counts,
                    synchronised,
                )
            )

    def __call__(self, function: F) -> F:
        return decorate(function, lambda: span(self._name, sync=self._sync, **self._counts))


def log(**metrics: SupportsFloat) -> None:
    """Record numbers such as `accuracy=0.97`. The summary keeps the last value of each name."""
    if (target := sink.current) is not None:
        target.log(metrics)


def synchronise(how: bool | Callable[[], object] = True) -> None:
    if callable(how):
        how()
    elif (cuda := sink.cuda()) is not None:
        cuda.synchronize()
