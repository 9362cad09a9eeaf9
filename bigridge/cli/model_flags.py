"""The flags that say which model to fit, and how."""

import click

from bigridge.cli.flags import Decorator, together

_CV_METHODS = ("auto", "loo", "approximate_loo", "gcv")
_PENALTY = ("alpha", "alphas", "cv")
SCALING_FLAGS = ("standardize", "standardize_numbers", "no_standardize")
# Beside the flags that all of them take.
FLAGS_OF_MODEL = {
    "ridge": (*_PENALTY, "alpha_per_target", *SCALING_FLAGS, "solver"),
    "lasso": (*_PENALTY, *SCALING_FLAGS, "positive"),
    "elastic-net": (*_PENALTY, "l1_ratio", *SCALING_FLAGS, "positive"),
    "logistic": (*_PENALTY, *SCALING_FLAGS, "class_weight"),
    "poisson": (*_PENALTY, *SCALING_FLAGS),
    "kernel": (*_PENALTY, "kernel", "gamma", "degree", "coef0", "n_centers"),
    "dropout": ("rate", "solver"),
}
_SWEEPS = ("rank", "alpha", "tol", "max_iter")
FLAGS_OF_RECOMMENDER = {
    "ratings": (*_SWEEPS, "count_power", "bias_alpha", "no_biases"),
    "implicit": (*_SWEEPS, "confidence"),
    "ease": ("alpha", "n_neighbors"),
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


def _neighbours(text: str) -> str | int:
    if text in ("auto", "all"):
        return text
    if not text.isdecimal() or int(text) < 1:
        raise click.BadParameter(f'{text!r} is not a number from 1 up, "auto" or "all".')
    return int(text)


def _tuned(flag: str, help: str) -> Decorator:
    return click.option(
        flag, type=_number_or_auto, default="auto", show_default=True, metavar="X|auto", help=help
    )


def _seed(help: str) -> Decorator:
    seeds = click.IntRange(0, 2**32 - 1)
    return click.option("--seed", type=seeds, default=0, metavar="N", help=f"{help}  [default: 0]")


def _stopping(tol: float, tol_help: str, max_iter_help: str) -> Decorator:
    return together(
        click.option("--tol", type=float, default=tol, show_default=True, help=tol_help),
        click.option("--max-iter", type=click.IntRange(min=1), metavar="N", help=max_iter_help),
    )


regression_flags = together(
    click.option(
        "--model",
        type=click.Choice(list(FLAGS_OF_MODEL)),
        default="ridge",
        show_default=True,
        help="Kind of model.",
    ),
    click.option(
        "--alpha", type=float, metavar="A", help="The penalty.  [default: cross-validated]"
    ),
    click.option("--alphas", type=_numbers, metavar="A,B,...", help="Penalties to choose from."),
    click.option(
        "--cv",
        type=_cv,
        metavar="HOW",
        help=f"A number of folds or, for ridge, {', '.join(_CV_METHODS)}.  [default: auto]",
    ),
    click.option("--alpha-per-target", is_flag=True, help="Choose a penalty for each target."),
    _seed("Seed of the folds and of other random choices."),
    click.option("--no-intercept", is_flag=True, help="Fit no intercept."),
    click.option("--standardize", is_flag=True, help="Penalise as if columns had unit variance."),
    click.option(
        "--standardize-numbers",
        is_flag=True,
        help="The same, but not for columns of 0 and 1, or words.  "
        "[default: for a table, without --alpha or --alphas]",
    ),
    click.option("--no-standardize", is_flag=True, help="Penalise columns in their own units."),
    click.option(
        "--solver",
        type=click.Choice(["auto", "cg", "direct", "rsvd"]),
        help="Conjugate gradients, a factorisation or a randomized SVD.  [default: auto]",
    ),
    _stopping(
        1e-6,
        "Relative distance from the exact fit at which to stop.",
        "Most iterations of a solve, or Newton steps.",
    ),
    click.option(
        "--l1-ratio",
        type=click.FloatRange(0, 1),
        metavar="X",
        help="The lasso's share of an elastic net.  [default: 0.5]",
    ),
    click.option("--positive", is_flag=True, help="Keep a lasso's coefficients at 0 or above."),
    click.option(
        "--class-weight",
        type=click.Choice(["balanced"]),
        help="Give every class the same total weight.",
    ),
    click.option(
        "--rate",
        type=click.FloatRange(0, 1, max_open=True),
        metavar="X",
        help="The share of entries that dropout drops.  [default: 0.5]",
    ),
    click.option(
        "--kernel", type=click.Choice(["linear", "polynomial", "rbf"]), help="[default: rbf]"
    ),
    click.option(
        "--gamma",
        type=click.FloatRange(0, min_open=True),
        metavar="X",
        help="A kernel's scale.  [default: 1/columns]",
    ),
    click.option(
        "--degree",
        type=click.IntRange(min=1),
        metavar="N",
        help="A polynomial kernel's degree.  [default: 3]",
    ),
    click.option(
        "--coef0",
        type=click.FloatRange(0),
        metavar="X",
        help="A polynomial kernel's constant.  [default: 1]",
    ),
    click.option(
        "--n-centers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Approximate a kernel by so many rows.  [default: exact]",
    ),
)

completion_flags = together(
    click.option(
        "--model",
        type=click.Choice(list(FLAGS_OF_RECOMMENDER)),
        default="ratings",
        show_default=True,
        help="The first predicts ratings. The others rank what a row is likely to pick.",
    ),
    click.option(
        "--rank",
        type=click.IntRange(min=1),
        default=32,
        metavar="R",
        help="Most factors.  [default: 32, or 64 for implicit]",
    ),
    _tuned("--alpha", "The penalty."),
    _tuned("--count-power", "The power of a row's or column's count that scales its penalty."),
    _tuned("--bias-alpha", "The penalty on the biases."),
    click.option("--no-biases", is_flag=True, help="Fit the factors alone."),
    _tuned("--confidence", "How much more than an empty cell each click weighs, for implicit."),
    click.option(
        "--n-neighbors",
        type=_neighbours,
        metavar="N|all|auto",
        help="The columns that ease regresses each column on.  [default: all if they fit, or 200]",
    ),
    _stopping(
        1e-4,
        "Relative change at which to stop; 0 runs --max-iter sweeps. For implicit, 1e-6.",
        "Most sweeps.",
    ),
    _seed("Seed of the first factors and of the held-out entries."),
)
