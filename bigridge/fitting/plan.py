"""What a method will do and the memory that it takes, settled before the work starts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigridge.core import progress
from bigridge.core.memory import megabytes
from bigridge.engine.passes import Blocks

CG = "conjugate gradients"


@dataclass
class Plan:
    """One method's part of the work."""

    form: str
    method: str
    workspace: dict[str, int]
    preconditioner: str = "none"
    batches: list[Any] = field(default_factory=list)  # of systems that share their passes
    rank: int = 0  # the columns that the preconditioner treats exactly, or the size of a basis
    trial: int = 0  # iterations with a diagonal preconditioner that come first, and may be enough
    at_once: int = 1  # vectors of a Lanczos block that share a pass

    @property
    def nbytes(self) -> int:
        return sum(self.workspace.values())

    def begin(self, blocks: Blocks, purpose: str, *, resident: bool = True) -> None:
        """Reserve the memory, or refuse the job. With `verbose`, print the plan."""
        progress.explain(self)
        blocks.reserve(self.nbytes, purpose, resident=resident)

    def __str__(self) -> str:
        method = self.method
        if self.batches:
            alphas = np.concatenate([batch.alpha for batch in self.batches])
            low, high = float(alphas.min()), float(alphas.max())
            method += f" at alpha {low:g}" + f" to {high:g}" * (high > low)
            method += f", for {alphas.size:,} systems" * (alphas.size > 1)
            method += f" in {len(self.batches):,} batches" * (len(self.batches) > 1)
        if self.trial:
            method += f", after up to {self.trial} iterations with the diagonal alone"
        largest = sorted(self.workspace.items(), key=lambda term: -term[1])
        terms = ", ".join(f"{name} {megabytes(nbytes)}" for name, nbytes in largest if nbytes)
        return (
            f"Plan\n  form            {self.form}\n  method          {method}\n"
            f"  preconditioner  {self.preconditioner}\n"
            f"  memory          {megabytes(self.nbytes)} ({terms})"
        )
