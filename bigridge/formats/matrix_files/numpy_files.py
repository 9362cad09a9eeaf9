"""NumPy's .npy and SciPy's .npz, read from start to end. Nothing in them is unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from bigridge.core import progress
from bigridge.core.block import Axis, float_type
from bigridge.core.errors import DataError
from bigridge.core.memory import MemoryBudget
from bigridge.formats.files import File
from bigridge.formats.matrix_files.entries import (
    Entries,
    FileMatrix,
    compressed_matrix,
    entries_at_once,
    spans,
)
from bigridge.store.foreign import (
    Compressed,
    check_coordinates,
    check_numbers,
    checked_shape,
    reading,
)

_SMALL_BYTES = 64  # enough for a format's name or a shape
_AXES = {"csr": Axis.ROWS, "csc": Axis.COLUMNS}


class ArrayStream:
    """The values of a .npy file in the order stored. Each slice starts where the last ended."""

    def __init__(self, stream: IO[bytes], name: str) -> None:
        self._stream, self._name, self._position = stream, name, 0
        with reading(f"{name}, as a .npy file,"):
            is_first_version = npy.read_magic(stream) == (1, 0)
            read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            self.shape, self.is_fortran, self.dtype = read(stream)
            if self.dtype.hasobject:
                raise DataError(f"{name} holds pickled objects.\nSave an array of numbers.")
            if min(self.shape, default=0) < 0:
                raise ValueError(f"its shape is {self.shape}")
        self.size = math.prod(self.shape)

    def __getitem__(self, span: slice) -> np.ndarray:
        assert span.start == self._position
        self._position, nbytes = span.stop, (span.stop - span.start) * self.dtype.itemsize
        with reading(self._name):
            content = self._stream.read(nbytes)
            # Reading on to the end is also what makes an archive check its checksum.
            if len(content) < nbytes or (span.stop == self.size and self._stream.read(1)):
                raise DataError(
                    f"{self._name} is {'shorter' if len(content) < nbytes else 'longer'} than an "
                    f"array of shape {self.shape}.\nCopy or save it again."
                )
            return np.frombuffer(content, self.dtype)

    def small(self) -> np.ndarray:
        if self.size * self.dtype.itemsize > _SMALL_BYTES:
            raise DataError(f"{self._name} is not as scipy.sparse.save_npz writes it.")
        return self[0 : self.size]


@contextmanager
def open_npy(file: File, budget: MemoryBudget) -> Iterator[FileMatrix]:
    def entries() -> Iterator[Entries]:
        for span in spans(0, array.size, entries_at_once(budget)):
            values = array[span]
            stored = values.nonzero()[0]
            places = np.divmod(span.start + stored, shape[order.other])
            rows, columns = places if order is Axis.ROWS else places[::-1]
            yield Entries.checked(rows, columns, values[stored], shape, file.name)
            progress.report("Reading", span.stop / array.size)

    with file.decompressed() as stream:
        array = ArrayStream(stream, file.name)
        check_numbers(array, file.name)
        shape = checked_shape(array.shape, file.name)
        order = Axis.COLUMNS if array.is_fortran else Axis.ROWS
        yield FileMatrix(file.name, shape, float_type(array.dtype), entries(), order)


@contextmanager
def open_npz(file: File, budget: MemoryBudget) -> Iterator[FileMatrix]:
    def member(key: str) -> ArrayStream:
        if f"{key}.npy" not in archive.namelist():
            raise DataError(
                f'{file.name} has no array "{key}", so it is not a sparse matrix.\nWrite it with '
                "scipy.sparse.save_npz, or write a dense array with numpy.save."
            )
        with reading(file.name):
            stream = stack.enter_context(archive.open(f"{key}.npy"))
        return ArrayStream(stream, f"{file.name}/{key}")

    def coordinates(*arrays: ArrayStream) -> Iterator[Entries]:
        for span in spans(0, data.size, step):
            rows, columns = (array[span] for array in arrays)
            yield Entries.checked(rows, columns, data[span], shape, file.name)
            progress.report("Reading", span.stop / data.size)

    with ExitStack() as stack:
        raw, step = stack.enter_context(file.open_to_seek()), entries_at_once(budget)
        with reading(f"{file.name}, as a .npz file,"):
            archive = stack.enter_context(zipfile.ZipFile(raw))
            [layout] = member("format").small().astype(str).tolist()
        shape, data = checked_shape(member("shape").small(), file.name), member("data")
        if layout in _AXES:
            arrays = member("indptr"), member("indices"), data
            yield compressed_matrix(Compressed(file.name, shape, _AXES[layout], *arrays), step)
        elif layout == "coo":
            places = member("row"), member("col")
            check_coordinates(data, file.name, *places)
            yield FileMatrix(file.name, shape, float_type(data.dtype), coordinates(*places))
        else:
            raise DataError(
                f"{file.name} holds a matrix in {layout!r} form, and only CSR, CSC and COO are "
                "read.\nSave X.tocsr()."
            )
