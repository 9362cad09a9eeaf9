"""AnnData's published layout, which is the same in a Zarr group and in an HDF5 file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import zarr

from bigridge.core.block import Axis, describe_not_finite
from bigridge.core.errors import DataError
from bigridge.core.limits import check_exposure
from bigridge.store import absent_chunks, foreign_zarr
from bigridge.store.arrays import CHUNK_LENGTH, TEXT
from bigridge.store.foreign import Compressed, check_numbers, checked_shape, reading

Names = str | Sequence[str]
_AXES = {"csr_matrix": Axis.ROWS, "csc_matrix": Axis.COLUMNS}
_MOST_LISTED = 20


class Element:
    """One of the arrays, whose errors name it."""

    def __init__(self, array: Any, name: str) -> None:
        self._array, self.name = array, name
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype
        self.chunks: tuple[int, ...] = array.chunks or (1,) * len(array.shape)

    @property
    def chunk_bytes(self) -> int:
        """What reading a single value decodes."""
        return math.prod(self.chunks) * self.dtype.itemsize

    def __getitem__(self, key: Any) -> np.ndarray:
        with reading(self.name):
            return np.asarray(self._array[key])

    def labels(self) -> np.ndarray:
        """All of a list of numbers or of text."""
        if len(self.shape) != 1 or self.dtype.kind not in "biufOSTU":
            raise DataError(f"{self.name} is not a list of numbers or of text.")
        with reading(self.name):
            labels = np.empty(self.shape, self.dtype if self.dtype.kind in "biuf" else TEXT)
            for start in range(0, len(labels), CHUNK_LENGTH):
                labels[start : start + CHUNK_LENGTH] = self[start : start + CHUNK_LENGTH]
        return labels


class AnnData:
    """X or a layer, with the names of its rows and columns, and the columns of `obs`."""

    def __init__(self, root: Any, name: str, layer: str | None) -> None:
        self._root, self.name = root, name
        with reading(name):
            self.path = self._path_of(layer)
            self.matrix = self._matrix(f"{name}/{self.path}")
        self.shape = checked_shape(self.matrix.shape, self.matrix.name)

    @property
    def layers(self) -> list[str]:
        with reading(f"{self.name}/layers"):
            return sorted(self._root["layers"]) if "layers" in self._root else []

    @property
    def obs_columns(self) -> list[str]:
        return list(self._attribute("obs", "column-order"))

    def _path_of(self, layer: str | None) -> str:
        if layer is not None and layer in self.layers:
            return f"layers/{layer}"
        is_x = layer in (None, "X")
        if is_x and "X" in self._root:
            return "X"
        wanted = "no X" if is_x else f'no layer "{layer}"'
        raise DataError(
            f"{self.name} has {wanted}. Its layers are: {_listed(self.layers)}.\n"
            "Give layer= (--layer) one of them" + ("." if is_x else ', or "X".')
        )

    def _matrix(self, name: str) -> Compressed | Element:
        node = self._root[self.path]
        if hasattr(node, "dtype"):
            check_numbers(node, name)
            return self._element(self.path, absent_chunks.unless_all)
        if (axis := _AXES.get(node.attrs.get("encoding-type"))) is None:
            raise self._unknown_layout(self.path)
        shape = checked_shape(node.attrs["shape"], name)
        indptr, indices, data = (f"{self.path}/{part}" for part in ("indptr", "indices", "data"))
        # These take every absent chunk for zeros, to judge whether it can be.
        lax = [self._element(path, absent_chunks.any_of) for path in (indptr, indices)]
        values = self._element(data)
        trial = Compressed(name, shape, axis, lax[0], lax[1], values)
        return replace(
            trial,
            indptr=self._element(indptr, partial(absent_chunks.of_indptr, trial)),
            indices=self._element(indices, partial(absent_chunks.of_indices, trial)),
        )

    def _element(self, path: str, rule: absent_chunks.Rule | None = None) -> Element:
        """`rule` picks the absent chunks that are zeros. Without one, and in text, none is."""
        array = self._root[path]
        if isinstance(array, zarr.Array):
            has_zeros = rule is not None and array.dtype.kind in "biuf"
            absent = foreign_zarr.absent_chunks(array, self.name) if has_zeros else []
            zeros = rule(array, absent) if rule and absent else []
            array = foreign_zarr.with_checked_chunks(array, self.name, zeros)
        elif array.dtype.kind in "OS":
            array = _Hdf5Text(array)
        return Element(array, f"{self.name}/{path}")

    def _unknown_layout(self, path: str) -> DataError:
        return DataError(
            f"{self.name}/{path} is not in the layout of AnnData 0.7 or later.\n"
            "Read the file with anndata, and write it again."
        )

    @property
    def chunk_bytes(self) -> int:
        matrix: Any = self.matrix
        is_dense = isinstance(matrix, Element)
        parts = [matrix] if is_dense else [matrix.indptr, matrix.indices, matrix.data]
        return max(part.chunk_bytes for part in parts)

    def names(self, axis: Axis) -> np.ndarray:
        frame = "obs" if axis is Axis.ROWS else "var"
        return self._column(frame, self._attribute(frame, "_index"), self.shape[axis])

    def _attribute(self, frame: str, key: str) -> Any:
        with reading(f"{self.name}/{frame}"):
            if frame not in self._root or key not in self._root[frame].attrs:
                raise self._unknown_layout(frame)
            return self._root[frame].attrs[key]

    def field_readers(
        self,
        target: Names | None = None,
        weight: str | None = None,
        group: str | None = None,
        offset: str | None = None,
        exposure: str | None = None,
    ) -> dict[str, Callable[[], np.ndarray]]:
        """For each of a dataset's fields that is asked for, a function that reads it from `obs`."""
        readers: dict[str, Callable[[], np.ndarray]] = {}
        if target is not None:
            readers["y"] = partial(self._targets, self._found(target, "target", several=True))
        if weight is not None:
            readers["sample_weight"] = partial(self._weights, *self._found(weight, "weight"))
        if group is not None:
            readers["groups"] = partial(self._obs, *self._found(group, "group"))
        if offset is not None:
            readers["offset"] = partial(self._numbers, *self._found(offset, "offset"))
        if exposure is not None:
            readers["exposure"] = partial(self._exposure, *self._found(exposure, "exposure"))
        return readers

    def _found(self, wanted: Names, option: str, *, several: bool = False) -> list[str]:
        known = self.obs_columns
        if isinstance(wanted, str):
            is_list = several and wanted not in known
            wanted = [name.strip() for name in wanted.split(",")] if is_list else [wanted]
        if len(wanted) == 0 or (len(wanted) > 1 and not several):
            raise ValueError(f"{option} must name a column of obs, not {wanted!r}.")
        for name in wanted:
            if name not in known:
                raise DataError(
                    f'{self.name} has no column "{name}" in obs, which has: {_listed(known)}.\n'
                    f"Give {option}= (--{option}) one of those."
                )
        return list(wanted)

    def _targets(self, names: list[str]) -> np.ndarray:
        if len(names) > 1:
            return np.column_stack([self._numbers(name) for name in names])
        values = self._obs(names[0])
        return values if values.dtype == TEXT else values.astype(np.float64)

    def _weights(self, name: str) -> np.ndarray:
        weights = self._numbers(name)
        if weights[row := weights.argmin()] < 0:
            raise DataError(f"{self.name}/obs/{name}, row {row}: {weights[row]} is negative.")
        return weights

    def _exposure(self, name: str) -> np.ndarray:
        check_exposure(exposure := self._numbers(name), f"{self.name}/obs/{name}")
        return exposure

    def _numbers(self, name: str) -> np.ndarray:
        values = self._obs(name)
        if values.dtype == TEXT:
            raise DataError(
                f'{self.name}/obs/{name} holds text, such as "{values[0][:40]}".\n'
                "Name a column of numbers."
            )
        return values.astype(np.float64)

    def _obs(self, name: str) -> np.ndarray:
        return self._column("obs", name, self.shape[0])

    def _column(self, frame: str, column: str, length: int) -> np.ndarray:
        """A column of a data frame, in which no value is missing."""
        place = f"{self.name}/{frame}/{column}"
        with reading(place):
            values = self._decoded(frame, column, length)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            row = np.isfinite(values).argmin()
            raise DataError(f"{place}, row {row}: {describe_not_finite(values[row])}")
        return values

    def _decoded(self, frame: str, column: str, length: int) -> np.ndarray:
        path = f"{frame}/{column}"
        node = self._root[path]

        def read(part: str, rule: absent_chunks.Rule = absent_chunks.unless_all) -> np.ndarray:
            element = self._element(path + part, rule)
            if element.shape != (length,):
                raise DataError(f"{element.name} has shape {element.shape}, not ({length},).")
            return element.labels()

        def refuse(is_missing: np.ndarray) -> None:
            if is_missing.any():
                raise DataError(
                    f"{self.name}/{path}, row {is_missing.argmax()}: the value is missing. "
                    "Replace it or drop the row."
                )

        if hasattr(node, "dtype"):
            if "categories" not in node.attrs:
                return read("")
            codes, categories = "", f"{frame}/__categories/{column}"  # as AnnData 0.7 wrote
        elif "mask" in node:
            refuse(read("/mask", absent_chunks.any_of))  # all zeros unless a value is missing
            return read("/values")
        else:
            codes, categories = "/codes", f"{path}/categories"
        if not hasattr(self._root[categories], "dtype"):  # nullable, but with nothing missing
            categories += "/values"
        # With a single category the codes are all zeros, and so may that category be.
        rule = absent_chunks.any_of if self._root[categories].shape == (1,) else None
        positions = read(codes, rule or absent_chunks.unless_all)
        refuse(positions < 0)
        return self._element(categories, rule).labels()[positions]


class _Hdf5Text:
    """h5py gives text as bytes unless it is asked not to."""

    def __init__(self, dataset: Any) -> None:
        self._text = dataset.asstr("utf-8")
        self.shape, self.dtype, self.chunks = dataset.shape, TEXT, dataset.chunks

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._text[key]


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names[:_MOST_LISTED]) or "none"
    return listed + ", ..." * (len(names) > _MOST_LISTED)
