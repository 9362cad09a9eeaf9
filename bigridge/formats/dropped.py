"""Entries that are left out when files are lined up with the training data."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass

from bigridge.store.container import ContainerWriter


@dataclass
class Dropped:
    """Counts of what lay outside the training data's columns."""

    entries: int = 0
    columns: int = 0

    @classmethod
    def total(cls, parts: Collection["Dropped"]) -> "Dropped":
        return cls(sum(part.entries for part in parts), sum(part.columns for part in parts))

    def record(self, container: ContainerWriter, name: str, advice: str = "") -> None:
        entries, columns = self.entries, self.columns
        if entries:
            container.description.update(dropped_entries=entries, dropped_columns=columns)
            message = (
                f"{name}: dropped {entries:,} {'entry' if entries == 1 else 'entries'} in "
                f"{columns:,} {'column' if columns == 1 else 'columns'} that the training data "
                f"does not have.\n{advice}"
            )
            warnings.warn(message.rstrip(), stacklevel=5)
