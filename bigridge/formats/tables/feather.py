"""Feather files, which are Arrow's own, as tables."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from bigridge.formats.tables.arrow_files import ArrowTable
from bigridge.formats.tables.table import rows_at_once


class FeatherTable(ArrowTable):
    kind = "Feather"

    def _schema(self) -> pa.Schema:
        with self._opened([]) as feather:
            return feather.schema

    def _read(self, positions: Sequence[int]) -> Iterator[list[pa.Array]]:
        names = [self.names[j] for j in positions]
        schema = self._schema()
        with self._opened(sorted({schema.names.index(name) for name in names})) as feather:
            purpose = f"{self.name}: reading the rows that were saved as one batch"
            # A batch's size is known only once it is read, but it is seldom less than on disk.
            stored = self._file.filesystem.size(self._file.path) * len(names) / self.own_width
            self._budget.require(2 * stored / max(1, feather.num_record_batches), purpose)
            for number in range(feather.num_record_batches):
                batch = feather.get_batch(number)
                self._budget.require(2 * batch.nbytes, purpose)
                batch.validate(full=True)
                step = rows_at_once(len(names), batch.nbytes / max(1, len(batch)), self._budget)
                for start in range(0, len(batch), step):
                    yield [batch.column(name).slice(start, step) for name in names]

    @contextmanager
    def _opened(self, fields: list[int]) -> Iterator[pa.ipc.RecordBatchFileReader]:
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with self._source() as source:
            yield pa.ipc.open_file(source, options=options)
