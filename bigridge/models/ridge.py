"""Ridge regression: at a given penalty, or at the one that predicts held-out rows best."""

from dataclasses import KW_ONLY

from numpy.typing import ArrayLike

from bigridge.models.inference import WithLeverages
from bigridge.models.parameters import WithPrior, estimator
from bigridge.models.regressor import LinearRegressor
from bigridge.models.tuned import Tuned


@estimator
class RidgeModel(WithLeverages, LinearRegressor, WithPrior):
    _: KW_ONLY
    solver: str = "auto"


@estimator
class Ridge(RidgeModel):
    """Ridge regression at a given penalty, on a matrix of any size.

    Minimises Σ wᵢ(yᵢ − b − oᵢ − xᵢ·β)² + α Σ cⱼ(βⱼ − mⱼ)², where w holds the rows' weights
    and o their offsets. `RidgeCV` chooses α for you.

    Args:
        alpha: The penalty α, as in scikit-learn, or one for each target. With 0, the result is
            the least-squares fit of least norm.
        features: A `Features` that says how a DataFrame's columns are read.
        fit_intercept: Whether to fit b, which is never penalised.
        standardize: Whether to multiply each cⱼ by its column's weighted variance. Coefficients
            stay in the data's units, and a constant column gets 0. "numbers" leaves alone a
            table's words, and the columns that hold only 0 and 1. "auto" is "numbers" for a
            table and False for a matrix.
        penalty_factor: The factors cⱼ, which default to 1. A zero leaves a column unpenalised.
        prior_mean: The m that coefficients are drawn towards, by default 0: a number, one for each
            column, or an array like `coef_`.
        solver: "cg" for conjugate gradients, "direct" for a factorisation on the matrix's short
            dimension, "rsvd" for a randomized SVD that carries on until it meets `tol`, or "auto"
            for whichever of the first two is likely to be faster.
        tol: The fitted values end within tol·‖y‖ of the exact fit's, with y centred and weighted.
        max_iter: The most iterations of one solve, by default 10,000.
        memory_limit: Peak memory of the process, such as "2GB"; by default half the machine's.
        checkpoint: A folder in which to save the work as it goes. The same fit resumes from it.
        verbose: Whether to write the plan and progress to standard error.
        random_state: The seed of the randomized SVD.

    Attributes:
        coef_: β, of shape (columns,) or (targets, columns). If it is too large for `memory_limit`,
            it stays in a store, and indexing reads from there.
        intercept_: b, a number or one for each target.
        convergence_: Whether `tol` was met, the error, and the iterations and passes taken.
        n_iter_: The iterations taken, repeated for each target.
        solver_: The solver that was used.
        standardize_: What `standardize` came to.
    """

    alpha: float | ArrayLike = 1.0


@estimator
class RidgeCV(Tuned, RidgeModel):
    """`Ridge` with α chosen by cross-validation. Folds, probes and penalties share each pass.

    Args:
        alphas: The penalties to try. By default, four a decade around the data's scale,
            extended for as long as the best is at an edge.
        cv: "loo" for exact leave-one-out, which is refused if it cannot fit in memory;
            "approximate_loo" or "gcv", which run at any size; "reml" for restricted maximum
            likelihood; a number of unshuffled folds; a scikit-learn splitter; or a list of
            (training rows, held-out rows). If the rows are independent, "auto" is "reml" for
            genotypes, or "loo" where that is cheap. Otherwise it is five shuffled folds.
        alpha_per_target: Whether each target gets its own α. Under REML it always does.
        standardize: With "auto" and the default `alphas`, a matrix whose columns differ widely in
            size is tried both as it is and with "numbers".
        random_state: The seed of the shuffle, the probes and the randomized SVD.

    The other arguments, and the attributes not listed here, are those of `Ridge`.

    Attributes:
        alpha_: The chosen penalty, or with `alpha_per_target` one for each target.
        alphas_: The penalties tried: yours in the order given, or the default ones rising.
        cv_errors_: For each, the weighted mean squared held-out residual, averaged over targets;
            with `alpha_per_target`, of shape (alphas, targets). Near the best they are within
            0.2%, and further off they are rougher. REML's are its criterion, in the same unit.
        cv_method_: How the errors were found: "loo", "approximate_loo", "gcv", "reml" or "kfold".
        df_: The degrees of freedom at `alpha_`, without the intercept. It is exact where the short
            dimension is small, and else estimated from random probes. Folds do not give it if the
            targets' gaps differ.
        heritability_: Under REML, the share of y's variance that the penalised columns explain,
            of what the unpenalised ones leave. With several targets there is one for each.
        heritability_se_: Its standard error, with the noise of any probes.
        noise_: Under REML, the standard deviation σ of a row of weight 1 about its mean.
    """

    _: KW_ONLY
    alpha_per_target: bool = False
