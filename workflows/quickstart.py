"""From generated text to a tuned ridge model and its held-out score.

Run it from a clone: python -m workflows.quickstart
"""

import tempfile
from pathlib import Path

from sklearn.metrics import r2_score

import bigridge as br
from data_generators import Text


def main(rows: int = 125_000, columns: int = 150_000) -> float:
    """Returns the held-out R²."""
    generator = Text(rows, columns, per_row=50)
    with tempfile.TemporaryDirectory(prefix="bigridge-quickstart-") as folder:
        print(f"Storing {rows:,} generated documents over {columns:,} words.", flush=True)
        data = br.to_zarr(Path(folder) / "documents.zarr", generator.blocks())
        train, test = data[: rows * 4 // 5], data[rows * 4 // 5 :]

        print("Tuning the penalty and fitting. A first run also compiles the kernels.", flush=True)
        model = br.RidgeCV().fit(train)
        print(f"Chose alpha = {model.alpha_:.3g} from {len(model.alphas_)} by cross-validation.")

        score = r2_score(test.y, model.predict(test))
        best = r2_score(test.y, generator.intercept + test.to_scipy() @ generator.coefficients)
    print(
        f"Held-out R² = {score:.3f} on {len(test):,} rows. The true coefficients give {best:.3f}."
    )
    return score


if __name__ == "__main__":
    main()
