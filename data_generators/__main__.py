"""python -m data_generators text|tall|genotype|plink|ratings STORE --rows N --columns P"""

from typing import Any

import click
import numpy as np

from data_generators import Cohort, Genotypes, Ratings, Tall, Text

KINDS: dict[str, Any] = {
    "text": Text,
    "tall": Tall,
    "genotype": Genotypes,
    "plink": Cohort,
    "ratings": Ratings,
}


@click.command()
@click.argument("kind", type=click.Choice(list(KINDS)))
@click.argument("store")
@click.option("--rows", type=int, required=True)
@click.option("--columns", type=int, required=True)
@click.option("--per-row", type=int, help="Mean nonzeros in a row: 100 for text, 20 for tall.")
@click.option("--linkage", type=float, help="From 0 to 1, for genotypes: 0.8 by default.")
@click.option("--heritability", type=float, help="From 0 to 1, for plink: 0.5 by default.")
@click.option("--count", type=int, help="The number of ratings, which that kind requires.")
@click.option("--rank", type=int, help="For ratings: 10 by default.")
@click.option("--noise", type=float, help="0.7 of the signal by default; for ratings, 0.75 stars.")
@click.option("--intercept", type=float, help="3 by default.")
@click.option("--seed", type=click.IntRange(min=0), help="0 by default.")
@click.option("--dtype", type=click.Choice(["float32", "float64"]), help="float64 by default.")
@click.option("--coefficients", metavar="FILE.npy", help="Also save the true coefficients.")
@click.option("--memory-limit", help="Peak memory of the process, such as 1GB.")
@click.option("--overwrite", is_flag=True, help="Replace a store that is already there.")
def main(
    kind: str,
    store: str,
    coefficients: str | None,
    memory_limit: str | None,
    overwrite: bool,
    **options: Any,
) -> None:
    """Write seeded data with known answers to STORE: a .bed for plink, a .csv too for ratings."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - KINDS[kind].__dataclass_fields__.keys():
        raise click.UsageError(f"--{name.replace('_', '-')} does not apply to {kind} data.")
    if kind == "ratings" and ("count" not in given or coefficients is not None):
        raise click.UsageError("Ratings need --count, and have no --coefficients.")
    try:
        generator = KINDS[kind](**given)
        if isinstance(generator, Ratings) and store.endswith(".csv"):
            generator.write_csv(store, overwrite=overwrite)
            click.echo(f"{generator.count:,} ratings: {store}")
        elif isinstance(generator, Cohort):
            generator.write(store, overwrite=overwrite)
            click.echo(f"{generator.rows:,} people × {generator.columns:,} variants: {store}")
        else:
            click.echo(generator.write(store, memory_limit=memory_limit, overwrite=overwrite))
        if coefficients is not None:
            np.save(coefficients, generator.coefficients)
    except (ValueError, MemoryError, OSError) as error:
        click.echo(error, err=True)
        raise SystemExit(2) from error


if __name__ == "__main__":
    main()
