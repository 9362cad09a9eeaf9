"""Where each public name lives."""

from bigridge.core.convergence import Convergence as Convergence
from bigridge.core.errors import DataError as DataError
from bigridge.engine.dataset import Dataset as Dataset
from bigridge.engine.dataset import open_zarr as open_zarr
from bigridge.features.transformer import Features as Features
from bigridge.inputs.arrays import to_zarr as to_zarr
from bigridge.inputs.convert import convert as convert
from bigridge.models.completion import MatrixCompletion as MatrixCompletion
from bigridge.models.dropout import DropoutRidge as DropoutRidge
from bigridge.models.ease import EASE as EASE
from bigridge.models.elastic_net import ElasticNet as ElasticNet
from bigridge.models.elastic_net import Lasso as Lasso
from bigridge.models.elastic_net_cv import ElasticNetCV as ElasticNetCV
from bigridge.models.elastic_net_cv import LassoCV as LassoCV
from bigridge.models.enet_path import enet_path as enet_path
from bigridge.models.implicit import ImplicitALS as ImplicitALS
from bigridge.models.kernel_ridge import KernelRidge as KernelRidge
from bigridge.models.logistic import LogisticRidge as LogisticRidge
from bigridge.models.logistic import LogisticRidgeCV as LogisticRidgeCV
from bigridge.models.low_rank import LowRank as LowRank
from bigridge.models.path import ridge_path as ridge_path
from bigridge.models.poisson import PoissonRidge as PoissonRidge
from bigridge.models.poisson import PoissonRidgeCV as PoissonRidgeCV
from bigridge.models.regularization_path import RegularizationPath as RegularizationPath
from bigridge.models.ridge import Ridge as Ridge
from bigridge.models.ridge_cv import RidgeCV as RidgeCV
from bigridge.models.saving import load_model as load_model
from bigridge.models.saving import load_model as open_model  # noqa: F401
from bigridge.models.svd import randomized_svd as randomized_svd
from bigridge.report.live import dashboard_link as dashboard_link
