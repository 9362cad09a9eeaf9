"""Where each public name lives."""

from bigridge.core.convergence import Convergence as Convergence
from bigridge.core.errors import DataError as DataError
from bigridge.engine.dataset import Dataset as Dataset
from bigridge.engine.dataset import open_zarr as open_zarr
from bigridge.formats.arrays import to_zarr as to_zarr
from bigridge.formats.convert import convert as convert
from bigridge.models.completion import MatrixCompletion as MatrixCompletion
from bigridge.models.low_rank import LowRank as LowRank
from bigridge.models.path import RegularizationPath as RegularizationPath
from bigridge.models.path import ridge_path as ridge_path
from bigridge.models.ridge import Ridge as Ridge
from bigridge.models.ridge_cv import RidgeCV as RidgeCV
from bigridge.models.saving import load_model as load_model
from bigridge.models.svd import randomized_svd as randomized_svd
