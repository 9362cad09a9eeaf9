"""How many threads BLAS may use. They spin after each call, and so slow the pass that follows."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController


def blas_threads_at_most(threads: int) -> AbstractContextManager[object]:
    current = [library["num_threads"] for library in _blas().info()]
    return _blas().limit(limits=min([threads, *current]))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
