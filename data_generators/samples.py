"""The small CSV files of the tutorials: python -m data_generators.samples houses|reviews|ratings

They are drawn by RandomState, whose numbers are the same in every version of NumPy, because the
manual shows what commands print for them.
"""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
from numpy.random import RandomState

# What each feature adds to a price, in thousands.
CITIES = {"Bergen": 20, "Graz": -15, "Lyon": 10, "Oslo": 90, "Porto": -45, "Turin": -60}
KINDS = {"detached": 35, "flat": -30, "terraced": -5}
PER_SQUARE_METRE, PER_ROOM, PER_YEAR_BUILT, PER_DAY = 2.0, 8.0, 0.5, 0.03
PRICE_NOISE = 25.0

PRODUCTS = ("blender", "camera", "headphones", "kettle", "lamp", "printer", "speaker", "toaster")
ASPECTS = ("battery", "build", "cable", "design", "finish", "manual", "packaging", "service")
PRAISE = ("good", "great", "excellent", "solid", "lovely", "superb")
BLAME = ("bad", "poor", "awful", "flimsy", "dreadful", "useless")
ASIDES = (
    "I bought it as a gift.",
    "It arrived on Monday.",
    "We use it every day.",
    "This is my second one.",
    "A friend has the same model.",
)

# A film's title ends in a noun of its genre, so that a reader can judge a recommendation.
GENRES = {
    "space": ("Comet", "Galaxy", "Orbit", "Planet"),
    "western": ("Canyon", "Outlaw", "Ranch", "Sheriff"),
    "romance": ("Bride", "Kiss", "Valentine", "Wedding"),
    "crime": ("Alibi", "Detective", "Heist", "Witness"),
    "fantasy": ("Castle", "Dragon", "Spell", "Wizard"),
}
ADJECTIVES = ("Broken", "Distant", "Golden", "Hidden", "Last", "Lost", "Red", "Silent", "Wild")


def houses(rng: RandomState, count: int = 2500) -> pd.DataFrame:
    """Return sales whose price is linear in the features. Some lack the year of building."""
    city, kind = rng.choice(list(CITIES), count), rng.choice(list(KINDS), count)
    area = rng.lognormal(np.log(90), 0.3, count).round()
    rooms = (area / 25 + rng.normal(0, 0.8, count)).round().clip(1)
    built, day = rng.randint(1930, 2021, count), rng.randint(0, 730, count)

    price = 120 + np.array([CITIES[c] + KINDS[k] for c, k in zip(city, kind, strict=True)])
    price = price + PER_SQUARE_METRE * area + PER_ROOM * rooms
    price += PER_YEAR_BUILT * (built - 1975) + PER_DAY * day + rng.normal(0, PRICE_NOISE, count)
    return pd.DataFrame(
        {
            "listing": [f"H{number:04}" for number in range(1, count + 1)],
            "city": city,
            "kind": kind,
            "area": area.astype(int),
            "rooms": rooms.astype(int),
            "built": pd.Series(built, dtype="Int64").mask(rng.rand(count) < 0.03),
            "sold": np.datetime64("2023-01-01") + day,
            "price": price.round(1),
        }
    )


def reviews(rng: RandomState, count: int = 2500) -> pd.DataFrame:
    """Return product reviews, each labelled as positive or negative."""
    is_positive = rng.rand(count) < 0.6
    return pd.DataFrame(
        {
            "review": [f"R{number:04}" for number in range(1, count + 1)],
            "product": rng.choice(PRODUCTS, count),
            "text": [_review(rng, liked) for liked in is_positive],
            "sentiment": np.where(is_positive, "positive", "negative"),
        }
    )


def _review(rng: RandomState, is_positive: bool) -> str:
    """Most remarks agree with the label, and some do so by denying the opposite."""
    sentences = [rng.choice(ASIDES)]
    for aspect in rng.choice(ASPECTS, rng.randint(1, 4), replace=False):
        praises = is_positive == (rng.rand() < 0.92)
        if rng.rand() < 0.2:
            verdict = "not bad" if praises else "not good"
        else:
            verdict = rng.choice(PRAISE if praises else BLAME)
        sentences.append(f"The {aspect} is {verdict}.")
    return " ".join(rng.permutation(sentences))


def ratings(rng: RandomState, n_users: int = 400) -> pd.DataFrame:
    """Return shuffled ratings. Users watch the genres that they like, and rate them higher."""
    titles = [
        (f"The {adjective} {noun}", genre)
        for genre, nouns in enumerate(GENRES.values())
        for adjective, noun in product(ADJECTIVES, nouns)
    ]
    films, genres = map(np.array, zip(*titles, strict=True))
    popularity, quality = rng.lognormal(0, 0.7, films.size), rng.normal(0, 0.4, films.size)

    tables = []
    for number in range(1, n_users + 1):
        taste = rng.normal(size=len(GENRES))[genres]
        chance = popularity * np.exp(2 * taste)
        seen = rng.choice(films.size, rng.randint(12, 40), replace=False, p=chance / chance.sum())
        stars = 2.8 + quality[seen] + 0.7 * taste[seen] + rng.normal(0, 0.5, seen.size)
        columns = {"user": f"u{number:03}", "film": films[seen], "stars": stars.round().clip(1, 5)}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).astype({"stars": int}).sample(frac=1, random_state=rng)


SAMPLES: dict[str, Callable[[RandomState], pd.DataFrame]] = {
    "houses": houses,
    "reviews": reviews,
    "ratings": ratings,
}


def split(name: str) -> dict[str, pd.DataFrame]:
    """Return a sample's two files by name. The second holds a fifth of the rows."""
    table = SAMPLES[name](RandomState(0))
    n_training = len(table) * 4 // 5
    return {f"{name}.csv": table[:n_training], f"{name}-test.csv": table[n_training:]}


@click.command()
@click.argument("name", type=click.Choice(list(SAMPLES)))
def main(name: str) -> None:
    """Write NAME.csv and NAME-test.csv into the current folder."""
    tables = split(name)
    contents = {
        Path(file): table.to_csv(index=False, lineterminator="\n").encode()
        for file, table in tables.items()
    }
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise click.UsageError(f"{path} exists and holds other data. Move it first.")
    for path, content in contents.items():
        path.write_bytes(content)
        click.echo(f"{path}: {len(tables[path.name]):,} rows")


if __name__ == "__main__":
    main()
