"""A penalty trades variance for bias, and leave-one-out finds the balance from the data alone."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import bigridge as br

ROWS, COLUMNS, REPEATS = 50, 10, 200
SIGNAL_TO_NOISE = (0.5, 2, 8)
ALPHAS = np.geomspace(0.1, 1000, 25)


def study(figure: Figure) -> dict[str, ArrayLike]:
    rng = np.random.default_rng(0)
    X, beta = rng.standard_normal((ROWS, COLUMNS)), np.full(COLUMNS, COLUMNS**-0.5)
    best, chosen, gains = [], [], []
    for ratio, ax in zip(SIGNAL_TO_NOISE, figure.subplots(1, 3, sharey=True), strict=True):
        # Each repeat of the noise is a target, so one fit serves them all.
        Y = (X @ beta)[:, None] + rng.normal(0, ratio**-0.5, (ROWS, REPEATS))
        coefs = br.ridge_path(X, Y, ALPHAS, fit_intercept=False).coefs
        bias = np.sum((coefs.mean(axis=1) - beta) ** 2, axis=1)
        variance = coefs.var(axis=1).sum(axis=1)
        tuned = br.RidgeCV(ALPHAS, cv="loo", fit_intercept=False).fit(X, Y)
        left_out = tuned.cv_errors_  # the mean over the repeats
        # A new row is isotropic, so its expected squared error is bias² + variance + noise.
        error = bias + variance + 1 / ratio
        best.append(ALPHAS[error.argmin()])
        chosen.append(np.asarray(tuned.alpha_))
        gains.append(error[left_out.argmin()] / error.min())

        ax.semilogx(ALPHAS, bias, label="bias²")
        ax.semilogx(ALPHAS, variance, label="variance")
        ax.semilogx(ALPHAS, error, label="error on new rows")
        ax.semilogx(ALPHAS, left_out, "k.", label="leave-one-out")
        ax.axvline(tuned.alpha_, color="grey", linestyle="--", linewidth=1)
        ax.set(title=f"Signal-to-noise ratio {ratio:g}", xlabel="penalty α")
    figure.axes[0].set_ylabel("mean squared error")
    figure.axes[-1].legend()
    return {
        "signal-to-noise ratio": SIGNAL_TO_NOISE,
        "best alpha": best,
        "leave-one-out's alpha": chosen,
        "its error over the least": gains,
    }
