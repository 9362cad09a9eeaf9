"""An encoding that 0.2.0 stored reads a new table as 0.2.0 did."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

import bigridge as br
from bigridge.store.arrays import TEXT
from bigridge.store.columns import Columns
from bigridge.store.encoding import Encoding

NOTES = ["Not good, not bad", "किताब कमल"]
PEER = TfidfVectorizer(ngram_range=(1, 2), binary=True, use_idf=False).fit(NOTES)
TERMS = [f"note:{term}" for term in PEER.get_feature_names_out()]
NAMES = ["zip", "city=OSLO", "city=Oslo", "at:days", "at:hour=08", "at:hour=23", *TERMS]
STORED = {
    "n_numbers": 1,
    "means": [5.0],
    "text_columns": ["city"],
    "level_counts": [2],
    "date_columns": ["at"],
    "date_counts": [3],
    "date_origins": [0],
    "word_columns": ["note"],
    "word_counts": [len(TERMS)],
    "missing": "mean",
}


def test_it_keeps_case_utc_and_plain_words(tmp_path):
    like = br.Ridge().fit(np.eye(len(NAMES)), np.arange(len(NAMES)))
    like._columns = Columns.named(np.array(NAMES, TEXT), Encoding(**STORED))
    at = ["1970-01-02T08:00+09:00", "1900-01-01"]
    new = pd.DataFrame({"zip": ["007", None], "city": ["Oslo", "oslo"], "at": at, "note": NOTES})
    with pytest.warns(UserWarning, match='does not have.*"oslo"'):
        found = br.convert(new, tmp_path / "new", like=like).to_scipy().toarray()
    np.testing.assert_allclose(found[:, :6], [[7, 0, 1, 23 / 24, 0, 1], [5, 0, 0, -25567, 0, 0]])
    np.testing.assert_allclose(found[:, 6:], PEER.transform(NOTES).toarray())
    assert like.feature_names_in_.tolist() == list(new)
