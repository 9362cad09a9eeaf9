"""Where each public name lives."""

from bigridge.core.convergence import Convergence as Convergence
from bigridge.core.errors import DataError as DataError
from bigridge.engine.dataset import Dataset as Dataset
from bigridge.engine.dataset import open_zarr as open_zarr
from bigridge.formats.arrays import to_zarr as to_zarr
