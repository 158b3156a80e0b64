"""Readings from one NVIDIA card, through NVML."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from wattlab.sensors.base import MISSING, Timing
from wattlab.timeline.channel import Channel

SOURCE = "nvml"

# Field ids, by number because older bindings lack the names.
MEMORY_TEMPERATURE = 82
INSTANT_POWER = 186
_FIELD_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal")  # by value type
_NO_ENTRIES = (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND)
_NEVER = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class Card:
    """Turns NVML's errors into `None`, and stops making calls that the card cannot answer."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self._unsupported: set[str] = set()

    def ask(self, function: str, *arguments: Any, nothing: Any = None) -> Any:
        """`nothing` is the answer when the call works but finds no entries."""
        call: Callable[..., Any] | None = getattr(pynvml, function, None)
        if call is None or function in self._unsupported:
            return None
        try:
            return call(self.handle, *arguments)
        except pynvml.NVMLError as error:
            if error.value in _NEVER:
                self._unsupported.add(function)
            return nothing if error.value in _NO_ENTRIES else None

    def number(self, function: str, *arguments: Any) -> float:
        value = self.ask(function, *arguments)
        return MISSING if value is None else float(value)

    def fields(self, *ids: int | tuple[int, int]) -> list[float]:
        """Each is a field id, or an id and a scope."""
        fields = self.ask("nvmlDeviceGetFieldValues", list(ids))
        if fields is None:
            return [MISSING] * len(ids)
        return [
            float(getattr(field.value, _FIELD_MEMBERS[field.valueType]))
            if field.nvmlReturn == pynvml.NVML_SUCCESS and field.valueType < len(_FIELD_MEMBERS)
            else MISSING
            for field in fields
        ]


class EnergySensor:
    """The board's energy counter, polled about twice in each of its ticks."""

    timing: Timing = "ticking"
    POLL_S = 0.045
    QUICKEST_POLL_S = 0.02

    def __init__(self, name: str, uuid: str, card: Card) -> None:
        self.name = f"{name}-energy"
        self.channels: tuple[Channel, ...] = (Channel(uuid, "energy_j"),)
        self.interval_s = self.POLL_S
        self.working = False
        self._poll_s = self.POLL_S
        self._last_j = MISSING
        self._card = card

    def read(self) -> Sequence[float]:
        energy_j = self._card.number("nvmlDeviceGetTotalEnergyConsumption") / 1e3
        self.working = not math.isnan(energy_j)
        # Aim for a new value at every other read, so that a quicker counter is followed too.
        self._poll_s *= 0.98 if energy_j != self._last_j else 1.02
        self._poll_s = min(max(self._poll_s, self.QUICKEST_POLL_S), self.POLL_S)
        self._last_j = energy_j
        self.interval_s = self._poll_s if self.working else 0.5
        return (energy_j,)


class StatusSensor:
    """Power, heat, use and clocks. Read more often when power must stand in for the counter."""

    timing: Timing = "sampled"
    QUANTITIES = (
        "power_w",
        "temp_celsius",
        "memory_temp_celsius",
        "util_percent",
        "memory_util_percent",
        "memory_used_bytes",
        "sm_clock_mhz",
        "memory_clock_mhz",
        "clock_reasons",
    )

    def __init__(self, name: str, uuid: str, card: Card, counter: EnergySensor) -> None:
        self.name = f"{name}-status"
        self.channels = tuple(Channel(uuid, quantity) for quantity in self.QUANTITIES)
        self.interval_s = 0.5
        self._card = card
        self._counter = counter

    def read(self) -> Sequence[float]:
        card = self._card
        power_mw, memory_celsius = card.fields(INSTANT_POWER, MEMORY_TEMPERATURE)
        if not power_mw > 0:  # the older call, which is a one-second mean on most newer cards
            power_mw = card.number("nvmlDeviceGetPowerUsage")
        use = card.ask("nvmlDeviceGetUtilizationRates")
        memory = card.ask("nvmlDeviceGetMemoryInfo")
        reasons = card.number("nvmlDeviceGetCurrentClocksEventReasons")
        if math.isnan(reasons):
            reasons = card.number("nvmlDeviceGetCurrentClocksThrottleReasons")
        self.interval_s = 0.5 if self._counter.working else 0.05
        return (
            power_mw / 1e3 if power_mw > 0 else MISSING,
            card.number("nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU),
            memory_celsius if memory_celsius > 0 else MISSING,  # 0 stands for "no such sensor"
            use.gpu if use else MISSING,
            use.memory if use else MISSING,
            memory.used if memory else MISSING,
            card.number("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_SM),
            card.number("nvmlDeviceGetClockInfo", pynvml.NVML_CLOCK_MEM),
            reasons,
        )
