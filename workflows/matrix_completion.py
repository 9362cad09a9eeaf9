"""From a CSV of generated ratings to a tuned model, its held-out score and recommendations.

Run it from a clone: python -m workflows.matrix_completion
"""

import tempfile
from pathlib import Path

import pandas as pd
from sklearn.metrics import root_mean_squared_error

import bigridge as br
from data_generators import Ratings


def main(rows: int = 8_000, columns: int = 1_500, count: int = 800_000) -> float:
    """Returns the held-out RMSE."""
    generator = Ratings(rows, columns, count)
    ratings = pd.concat(generator.tables(), ignore_index=True)
    test = ratings[::10]
    with tempfile.TemporaryDirectory(prefix="bigridge-completion-") as name:
        folder = Path(name)
        ratings.drop(test.index).to_csv(folder / "ratings.csv", index=False)
        data = br.convert(folder / "ratings.csv", folder / "ratings.zarr")
        print(f"Stored {data.nnz:,} ratings of {data.shape[1]:,} items by {len(data):,} people.")

        print("Tuning the penalties and fitting. A first run also compiles kernels.", flush=True)
        model = br.MatrixCompletion().fit(data)
        print(f"Chose alpha = {model.alpha_:.3g}, at which rank {model.rank_} survives.")

        pairs, truth = (test["row"].to_numpy(), test["column"].to_numpy()), test["rating"]
        score = root_mean_squared_error(truth, model.predict(*pairs))
        best = root_mean_squared_error(truth, generator.expected(*pairs))
        print(
            f"Held-out RMSE = {score:.3f} on {len(test):,} ratings. The mean gives "
            f"{truth.std():.3f}, and the true factors {best:.3f}."
        )
        print("The best items that two people have not rated:")
        print(model.recommend(model.row_ids_[:2], k=3).to_string(index=False))
    return score


if __name__ == "__main__":
    main()
