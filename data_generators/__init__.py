"""Seeded data with known answers, written block by block at any size."""

from data_generators.cohort import Cohort
from data_generators.genotypes import Genotypes
from data_generators.linear import LinearData
from data_generators.ratings import Ratings
from data_generators.text import Tall, Text

__all__ = ["Cohort", "Genotypes", "LinearData", "Ratings", "Tall", "Text"]
