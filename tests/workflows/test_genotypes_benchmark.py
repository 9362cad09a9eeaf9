import numpy as np
import pytest

import bigridge as br
from data_generators import Cohort
from workflows.benchmarks import genotypes


def test_its_dense_reml_is_the_exact_one(tmp_path):
    cohort = Cohort(120, 200)
    cohort.write(bed := tmp_path / "a.bed")
    expected = genotypes._dense_heritability(cohort, np.loadtxt(tmp_path / "a.fam", usecols=5))
    assert br.RidgeCV().fit(bed).heritability_ == pytest.approx(expected, abs=1e-5)
