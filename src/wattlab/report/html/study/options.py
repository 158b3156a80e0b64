"""How a report reads a table of runs, and treats its doubtful data."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class TableOptions:
    config: Path | str | None = None
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    exclude_flagged: bool = False
    correct_gpu_energy: bool = False

    @property
    def only_for_runs(self) -> bool:
        return bool(self.config or self.columns or self.exclude_flagged or self.correct_gpu_energy)
