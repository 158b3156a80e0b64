"""The files that a study keeps for other programs. All can be rebuilt from its journal."""

from collections.abc import Sequence

from wattlab.formats.study_table import study_table
from wattlab.formats.table_csv import write_csv
from wattlab.schema.journal import Attempt
from wattlab.store import study as store
from wattlab.study.batch import Batch


def export_study(batch: Batch, attempts: Sequence[Attempt]) -> None:
    write_csv(study_table(batch.study, attempts), batch.folder / store.TABLE)
