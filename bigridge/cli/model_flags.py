"""The flags that say which model to fit, and how."""

from contextlib import suppress

import click

from bigridge.cli.flags import Decorator, together, under

_CV_METHODS = ("auto", "loo", "approximate_loo", "gcv", "reml")
_PENALTY = ("alpha", "alphas", "cv")
SCALING_FLAGS = ("standardize", "standardize_numbers", "no_standardize")
# Beside the flags that all of them take.
FLAGS_OF_MODEL = {
    "ridge": (*_PENALTY, "alpha_per_target", *SCALING_FLAGS, "solver"),
    "lasso": (*_PENALTY, *SCALING_FLAGS, "positive"),
    "elastic-net": (*_PENALTY, "l1_ratio", *SCALING_FLAGS, "positive"),
    "logistic": (*_PENALTY, "l1_ratio", *SCALING_FLAGS, "class_weight"),
    "ridge-classifier": (*_PENALTY, *SCALING_FLAGS, "class_weight", "solver"),
    "poisson": (*_PENALTY, "l1_ratio", *SCALING_FLAGS),
    "gamma": (*_PENALTY, "l1_ratio", *SCALING_FLAGS),
    "tweedie": (*_PENALTY, "l1_ratio", *SCALING_FLAGS, "power"),
    "kernel": (*_PENALTY, *SCALING_FLAGS, "kernel", "gamma", "degree", "coef0", "n_centers"),
    "dropout": ("rate", "solver"),
}
_SWEEPS = ("rank", "alpha", "tol", "max_iter")
_WEIGHTS = ("row_power", "column_power", "counts", "half_life")
FLAGS_OF_RECOMMENDER = {
    "ratings": (*_SWEEPS, "count_power", "bias_alpha", "no_biases", "no_picks"),
    "implicit": (*_SWEEPS, "confidence", *_WEIGHTS),
    "ease": ("alpha", "n_neighbors", *_WEIGHTS),
}


def _numbers(text: str) -> list[float]:
    try:
        return [float(word) for word in text.split(",")]
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not numbers between commas, such as 0.1,1,10."
        ) from None


def _cv(text: str) -> str | int:
    if text in _CV_METHODS:
        return text
    if not text.isdecimal() or int(text) < 2:
        raise click.BadParameter(
            f"{text!r} is not {', '.join(_CV_METHODS)} or a number of folds from 2 up."
        )
    return int(text)


def _number_or_auto(text: str) -> str | float:
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise click.BadParameter(f'{text!r} is not a number or "auto".') from None


def _half_life(text: str) -> str | float:
    if text in ("auto", "none"):
        return text
    with suppress(ValueError):
        if float(text) > 0:
            return float(text)
    raise click.BadParameter(
        f'{text!r} is not "auto", "none" or a number above 0, such as 30 for as many days.'
    )


def _neighbours(text: str) -> str | int:
    if text in ("auto", "all"):
        return text
    if not text.isdecimal() or int(text) < 1:
        raise click.BadParameter(f'{text!r} is not a number from 1 up, "auto" or "all".')
    return int(text)


_model = under("Model")
_penalty = under("Penalty")
_kernel = under("Kernel (for --model kernel)")
_solving = under("Solving")


def _tuned(flag: str, help: str) -> Decorator:
    return _penalty(
        flag, type=_number_or_auto, default="auto", show_default=True, metavar="X|auto", help=help
    )


def _seed(help: str) -> Decorator:
    seeds = click.IntRange(0, 2**32 - 1)
    return _solving("--seed", type=seeds, default=0, metavar="N", help=f"{help}  [default: 0]")


def _stopping(tol: float, tol_help: str, max_iter_help: str) -> Decorator:
    return together(
        _solving("--tol", type=float, default=tol, metavar="X", help=tol_help),
        _solving("--max-iter", type=click.IntRange(min=1), metavar="N", help=max_iter_help),
    )


regression_flags = together(
    _model(
        "--model",
        type=click.Choice(list(FLAGS_OF_MODEL)),
        default="ridge",
        show_default=True,
        help="Use logistic or ridge-classifier for labels, poisson for counts, and gamma or "
        "tweedie for amounts. The others predict a number.",
    ),
    _model("--no-intercept", is_flag=True, help="Fit no intercept."),
    _model(
        "--l1-ratio",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="For elastic-net, logistic, poisson, gamma and tweedie: the lasso's fraction of the "
        "penalty.  [default: 0.5 for elastic-net, and else 0]",
    ),
    _model(
        "--power",
        type=click.FloatRange(1, 2),
        metavar="X",
        help="For tweedie: the power of the mean that the variance grows as.  [default: 1.5]",
    ),
    _model(
        "--positive",
        is_flag=True,
        help="For lasso and elastic-net: keep every coefficient at 0 or above.",
    ),
    _model(
        "--class-weight",
        type=click.Choice(["balanced"]),
        help="For a classifier: give every class the same total weight.",
    ),
    _model(
        "--rate",
        type=click.FloatRange(0, 1, max_open=True),
        metavar="X",
        help="For dropout: the fraction of entries dropped.  [default: chosen by cross-validation]",
    ),
    _penalty(
        "--alpha",
        type=float,
        metavar="A",
        help="Fit at this penalty.  [default: chosen by cross-validation]",
    ),
    _penalty(
        "--alphas",
        type=_numbers,
        metavar="A,B,...",
        help="Choose among these penalties.  [default: a grid that suits the data]",
    ),
    _penalty(
        "--cv",
        type=_cv,
        metavar="HOW",
        help="A number of folds. Ridge also takes loo (leave-one-out), approximate_loo, gcv and "
        "reml. auto is reml for genotypes, loo where that is cheap, and otherwise 5 folds.  "
        "[default: auto]",
    ),
    _penalty(
        "--alpha-per-target", is_flag=True, help="For ridge: choose a penalty for each target."
    ),
    _penalty("--standardize", is_flag=True, help="Penalise as if every column had unit variance."),
    _penalty(
        "--standardize-numbers",
        is_flag=True,
        help="Standardize all columns except words and those that hold only 0 and 1. This is "
        "the default for a table.",
    ),
    _penalty("--no-standardize", is_flag=True, help="Penalise columns in their own units."),
    _kernel(
        "--kernel",
        type=click.Choice(["linear", "polynomial", "rbf"]),
        help="The kernel function.  [default: rbf]",
    ),
    _kernel(
        "--gamma",
        type=click.FloatRange(0, min_open=True),
        metavar="X",
        help="The kernel's scale.  [default: 1/columns]",
    ),
    _kernel(
        "--degree",
        type=click.IntRange(min=1),
        metavar="N",
        help="A polynomial kernel's degree.  [default: 3]",
    ),
    _kernel(
        "--coef0",
        type=click.FloatRange(0),
        metavar="X",
        help="A polynomial kernel's constant.  [default: 1]",
    ),
    _kernel(
        "--n-centers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Approximate the fit with this many rows as centres.  [default: the exact fit]",
    ),
    _solving(
        "--solver",
        type=click.Choice(["auto", "cg", "direct", "rsvd"]),
        help="For ridge, ridge-classifier and dropout: conjugate gradients, a factorisation or a "
        "randomized SVD.  [default: auto]",
    ),
    _solving(
        "--start",
        metavar="MODEL",
        help="An earlier model to begin from. Columns are matched by name.",
    ),
    _stopping(
        1e-6,
        "Stop at this relative distance from the exact fit.  [default: 1e-6]",
        "The iteration limit.  [default: 10,000, or 200 for models of labels, counts and amounts]",
    ),
    _seed("The seed of the folds and of other random choices."),
)

completion_flags = together(
    _model(
        "--model",
        type=click.Choice(list(FLAGS_OF_RECOMMENDER)),
        help="ratings predicts a rating. implicit and ease rank what a user is likely to pick.  "
        "[default: that of --start, or else ratings]",
    ),
    _model(
        "--rank",
        type=click.IntRange(min=1),
        metavar="R",
        help="The number of factors for each user and item.  "
        "[default: 32. For implicit it is chosen, from 64 to 512.]",
    ),
    _model("--no-biases", is_flag=True, help="For ratings: fit no mean and no biases."),
    _model(
        "--no-picks",
        is_flag=True,
        help="For ratings: recommend by the predicted rating alone, however obscure the item.",
    ),
    _model(
        "--n-neighbors",
        type=_neighbours,
        metavar="N|all|auto",
        help="For ease: how many other items each item is predicted from.  "
        "[default: all if they are few, or else 200]",
    ),
    _tuned("--alpha", "The penalty. auto chooses it on held-out entries."),
    _tuned(
        "--count-power",
        "For ratings: scale a user's or item's penalty by its number of ratings to this power.",
    ),
    _tuned("--bias-alpha", "For ratings: the penalty on the biases."),
    _tuned("--confidence", "For implicit: how much more a click weighs than an empty cell."),
    _tuned("--row-power", "For clicks: weigh a user down by their number of items to this power."),
    _tuned(
        "--column-power", "For clicks: weigh an item down by its number of users to this power."
    ),
    _penalty(
        "--counts",
        type=click.Choice(["auto", "raw", "log", "binary"]),
        default="auto",
        show_default=True,
        help="For clicks: use each count as it is, by its logarithm, or as 1.",
    ),
    _penalty(
        "--half-life",
        type=_half_life,
        default="auto",
        show_default=True,
        metavar="X|none|auto",
        help="For clicks with times: the age at which one counts half, in days if they are dates.",
    ),
    _solving(
        "--start",
        metavar="MODEL",
        help="An earlier model, whose settings and factors take the place of a search.",
    ),
    _stopping(
        1e-4,
        "Stop when a sweep lowers the objective by less than this fraction. With 0, make exactly "
        "--max-iter sweeps.  [default: 1e-4, or 1e-6 for implicit]",
        "The limit on sweeps over the users and items.  [default: 200, or 1,000 for implicit]",
    ),
    _seed("The seed of the first factors and of the held-out entries."),
)
