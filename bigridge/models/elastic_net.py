"""The elastic net and the lasso."""

from dataclasses import KW_ONLY, field

from numpy.typing import ArrayLike

from bigridge.models.parameters import Penalised, estimator
from bigridge.models.regressor import LinearRegressor
from bigridge.models.tuned import Tuned


@estimator
class _Selecting(LinearRegressor, Penalised):
    _: KW_ONLY
    l1_ratio: float = 0.5
    positive: bool = False

    _has_lassos_alpha = True


@estimator
class ElasticNet(_Selecting):
    """Linear regression that selects columns, by a mix of the lasso's and ridge's penalties.

    Minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ(ρ|βⱼ| + ½(1 − ρ)βⱼ²), with Σ wᵢ scaled to n.

    Only the columns that may be selected are held in memory. The others get exactly zero.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target.
        l1_ratio: ρ, from 0 for ridge to 1 for the lasso.
        positive: Whether coefficients must be at least 0.
        standardize: As for `Ridge`, where it penalises each βⱼ times its column's weighted
            standard deviation.
        tol: The objective ends within tol·‖y‖²/n of its minimum, by the duality gap, with y
            centred and weighted.
        max_iter: The most outer iterations at one α, by default 10,000. Each is a solve in
            memory and a pass over all columns.
        random_state: Unused, as nothing is drawn at random.

    The other arguments, and the attributes, are those of `Ridge`.
    """

    alpha: float | ArrayLike = 1.0


@estimator
class Lasso(ElasticNet):
    """Linear regression that sets most coefficients to zero.

    Minimises (1/2n) Σ wᵢ(yᵢ − b − xᵢ·β)² + α Σ cⱼ|βⱼ|. It is `ElasticNet` with `l1_ratio=1`, and
    has that class's other arguments and attributes.
    """

    l1_ratio: float = field(default=1.0, init=False)


@estimator
class ElasticNetCV(Tuned, _Selecting):
    """`ElasticNet` with α chosen by cross-validation. The folds and the final fit share each pass.

    Args:
        alphas: The penalties to try. By default those of `enet_path`, ending early once past the
            best, or going on to weaker ones for as long as the held-out error falls.
        cv: "auto" for five shuffled folds; a number of unshuffled ones; a scikit-learn splitter;
            or a list of (training rows, held-out rows).
        random_state: The seed of the shuffle.

    The other arguments, and the attributes not listed here, are those of `ElasticNet`.

    Attributes:
        alpha_: The chosen penalty, which all targets share.
        alphas_: The penalties tried: yours in the order given, or the default ones falling.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets.
        cv_method_: "kfold".
    """


@estimator
class LassoCV(ElasticNetCV):
    """`Lasso` with α chosen by cross-validation.

    It is `ElasticNetCV` with `l1_ratio=1`, and has that class's other arguments and attributes.
    """

    l1_ratio: float = field(default=1.0, init=False)
