"""Text files cut into spans of whole lines, which workers read on their own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from bigridge.core.memory import MemoryBudget
from bigridge.engine.stages import Stage
from bigridge.engine.worker_pool import WorkerPool
from bigridge.formats.files import Chunk, File, stretches_of, text_chunks


@dataclass(frozen=True)
class Span:
    files: list[File]  # one whole file, or consecutive stretches of one
    lines_before: int = 0

    def chunks(self, budget: MemoryBudget) -> Iterator[Chunk]:
        line = self.lines_before + 1
        for chunk in text_chunks(self.files, budget):
            yield replace(chunk, first_line=line)
            line += chunk.text.count(b"\n")


def spans_of(files: list[File], pool: WorkerPool, budget: MemoryBudget, stage: Stage) -> list[Span]:
    """A compressed file is one span. In a plain one, workers first count lines, for messages."""
    sizes = [file.filesystem.size(file.path) for file in files]
    # A resumed conversion must cut the files as before, whatever workers it has.
    n_jobs = stage.keep("jobs", max, pool.threads, pool.fewest_jobs(sum(sizes), budget.block_bytes))
    spans, origins = [], []
    for origin, (file, size) in enumerate(zip(files, sizes, strict=True)):
        count = -(-size * n_jobs // max(sum(sizes), 1))
        parts = _cut(file, size, count, budget.block_bytes) if count > 1 else [Span([file])]
        spans += parts
        origins += [origin] * len(parts)

    counted = [i for i in range(len(spans) - 1) if origins[i] == origins[i + 1]]
    jobs = [partial(_count_lines, spans[i], budget) for i in counted]
    counts: list[int] = stage.keep("lines", list, pool.do("count-lines", "Counting lines", jobs))
    for i, count in zip(counted, counts, strict=True):
        spans[i + 1] = replace(spans[i + 1], lines_before=spans[i].lines_before + count)
    return spans


def _cut(file: File, size: int, count: int, block_bytes: int) -> list[Span]:
    stretches = stretches_of(file, min(block_bytes, -(-size // count)))
    step = -(-len(stretches) // count)
    return [Span(stretches[start : start + step]) for start in range(0, len(stretches), step)]


def _count_lines(span: Span, budget: MemoryBudget) -> int:
    return sum(chunk.text.count(b"\n") for chunk in span.chunks(budget))
