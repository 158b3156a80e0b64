"""What a study asks of a cluster. The local executor reads none of it."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StrictBool, StrictInt, StrictStr, model_validator

from wattlab.schema.fields import Table


def _only(symbols: str) -> AfterValidator:
    """These values are written into a batch script, so none may hold a space, quote or newline."""

    def check(text: str) -> str:
        if not re.fullmatch(rf"(?!-)[A-Za-z0-9{re.escape(symbols)}]{{1,200}}", text):
            raise ValueError(
                f"expected up to 200 letters, digits and {' '.join(symbols)}, found {text!r:.60}"
            )
        return text

    return AfterValidator(check)


Word = Annotated[StrictStr, _only("_.-")]


class Resources(Table):
    gpus: Annotated[StrictInt, Field(ge=0, le=64)] | None = None
    """For each run, all on one node."""
    cpus: Annotated[StrictInt, Field(ge=1, le=4096)] | None = None
    memory_gb: Annotated[StrictInt, Field(ge=1, le=100_000)] | None = None
    concurrency: Annotated[StrictInt, Field(ge=1, le=10_000)] | None = None
    """The most runs at a time. By default the cluster decides."""
    pack: StrictBool = False
    """One run per GPU in place of one per node. CPU and memory energy are then shared."""

    partition: Annotated[StrictStr, _only("_.-,")] | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Annotated[StrictStr, _only("_.-,&|()[]")] | None = None
    gpu_type: Word | None = None
    time_min: Annotated[StrictInt, Field(ge=1, le=525_600)] | None = None
    """Slurm's limit on a job. By default the partition's."""

    ray_address: Annotated[StrictStr, _only("_.-:/[]")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pack and self.gpus != 1:
            raise ValueError("`pack` puts one run on each GPU, so it needs gpus = 1")
        if self.gpu_type and not self.gpus:
            raise ValueError("`gpu_type` needs a number of GPUs, such as gpus = 1")
        return self
