import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import Ridge

import bigridge as br
from bigridge.features import learning, text
from tests.formats.converting import convert, dense, working_in

rng = np.random.default_rng(0)
WORDS = ["Good", "bad,", "café", "not", '"very"', "film.\n", "a", *(f"w{k}" for k in range(20))]
TABLE = pd.DataFrame(
    {
        "review": ["", *(" ".join(rng.choice(WORDS, 8)) for _ in range(79))],
        "year": rng.normal(2000, 20, 80),
        "y": rng.normal(size=80),
    }
)


@pytest.fixture(autouse=True)
def folder(tmp_path):
    with working_in(tmp_path):
        TABLE.to_csv("t.csv", index=False)
        yield


def peer():
    every = CountVectorizer(ngram_range=(1, 2), binary=True).fit(TABLE.review)
    counts = zip(
        every.get_feature_names_out(), every.transform(TABLE.review).sum(0).flat, strict=True
    )
    terms = [term for term, count in counts if count > 1 or " " not in term]
    tfidf = TfidfVectorizer(ngram_range=(1, 2), binary=True, vocabulary=terms).fit(TABLE.review)
    tfidf.idf_ = tfidf.idf_ / [2**0.5 if " " in term else 1 for term in terms]
    return tfidf


def test_words_and_pairs_are_named_and_have_the_peers_values():
    data = convert("t.csv", 3000, target="y")
    terms = peer().get_feature_names_out()
    assert data.column_ids.tolist() == ["year", *("review:" + terms)]
    np.testing.assert_allclose(
        np.array(dense(data))[:, 1:], peer().transform(TABLE.review).toarray()
    )


def test_a_saved_model_reads_new_text_and_has_scaled_only_the_numbers():
    def features(table):
        return np.c_[table.year / TABLE.year.std(ddof=0), peer().transform(table.review).toarray()]

    data = convert("t.csv", target="y", text="review")
    br.Ridge(tol=1e-10).fit(data).save("m.zarr")
    new = pd.DataFrame({"year": [1990, 2010], "review": ["not GOOD, unheard-of café", ""]})
    expected = Ridge().fit(features(TABLE), TABLE.y).predict(features(new))
    as_on_a_mac = new.assign(review=[unicodedata.normalize("NFD", new.review[0]), None])
    np.testing.assert_allclose(br.load_model("m.zarr").predict(as_on_a_mac), expected)


def test_the_commonest_terms_are_kept_whatever_the_batches(monkeypatch):
    monkeypatch.setattr(text, "MOST_TERMS", 50)
    monkeypatch.setattr(learning, "SAMPLE_BYTES", 3000)
    names = [convert("t.csv", n, target="y", text="review").column_ids for n in (2000, None)]
    assert names[0].tolist() == names[1].tolist()
    assert len(names[0]) == 51
    assert {f"review:w{k}" for k in range(20)} < set(names[0])


def test_a_long_document_and_a_column_without_words():
    pd.DataFrame({"a": ["so\nlong " * 50_000, "no"] * 2, "b": "?", "y": 1}).to_csv(
        "t.csv", index=False
    )
    data = convert("t.csv", target="y", text="a,b")
    assert data.column_ids.tolist() == ["a:long", "a:long so", "a:no", "a:so", "a:so long"]
    np.testing.assert_allclose(
        dense(data), np.sqrt([[1 / 3, 1 / 6, 0, 1 / 3, 1 / 6], [0, 0, 1, 0, 0]] * 2)
    )


def test_a_file_of_text_alone_is_not_split_at_its_punctuation():
    convert("t.csv", target="y", text="review", drop="year")
    pd.DataFrame({"review": ["good", "bad; film; not"]}).to_csv("new.csv", index=False)
    assert (
        br.convert("new.csv", "new.zarr", like="out.zarr").nnz
        == 1 + peer().transform(["bad film not"]).nnz
    )


def test_words_with_vowel_signs_stay_whole():
    features = br.Features(text="t").fit(pd.DataFrame({"t": ["हिंदी किताब", "❤️GOOD—ΟΔΟΣ"] * 2}))
    words = ["good", "good οδος", "οδος", "किताब", "हिंदी", "हिंदी किताब"]
    assert features.get_feature_names_out().tolist() == [f"t:{word}" for word in words]


def test_a_huge_word_is_refused():
    pd.DataFrame({"t": ["a fine day", "so " + "x" * 500_000], "y": 1}).to_csv("t.csv", index=False)
    with pytest.raises(br.DataError, match=r"(?s)line 3.*a word of over 100,000 bytes"):
        convert("t.csv", target="y", text="t")
