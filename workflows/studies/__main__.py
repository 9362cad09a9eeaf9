"""python -m workflows.studies [STUDY...]"""

from importlib import import_module
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

STUDIES = (
    "bias_variance",
    "ridge_and_lasso",
    "rbf_curve",
    "noisy_copies",
    "dropout",
    "double_descent",
    "soft_threshold",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(STUDIES))
@click.option(
    "--folder",
    default=".",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Where the pictures go.",
)
def main(names: tuple[str, ...], folder: Path) -> None:
    """Run the named studies, or all of them. Each writes one picture and prints its numbers."""
    for name in names or STUDIES:
        figure = Figure(figsize=(9, 3.4), dpi=90, layout="constrained")
        findings = import_module(f"workflows.studies.{name}").study(figure)
        for ax in figure.axes:
            ax.spines[["top", "right"]].set_visible(False)
        figure.savefig(picture := folder / f"{name.replace('_', '-')}.png")
        click.echo(picture)
        for label, values in findings.items():
            click.echo(f"  {label}: {', '.join(f'{value:.4g}' for value in np.ravel(values))}")


if __name__ == "__main__":
    main()
