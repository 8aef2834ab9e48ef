"""Text as users really save it and pass it."""

import bz2
import gzip
import io
import lzma
import math
import unicodedata

import numpy as np
import pandas as pd
import pytest

import jaxlm
from conftest import assert_same_model
from jaxlm import InputError, limits

CLEAN = "ガス が 出た\ncafé au lait\nガス と café\n"
TOKENS = [line.split() for line in CLEAN.splitlines()]
FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "no last newline": CLEAN.rstrip().encode(),
    "blank lines": ("\n" + CLEAN.replace("\n", "\n \n\n")).encode(),
    "spaces": CLEAN.replace(" ", "\t  \u3000\xa0").replace("\n", " \n ").encode(),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "joined files with marks": b"".join(line.encode("utf-8-sig") for line in CLEAN.splitlines(True)),
    "utf-16le": ("\ufeff" + CLEAN).encode("utf-16-le"),
    "utf-16be": ("\ufeff" + CLEAN.replace("\n", "\r\n")).encode("utf-16-be"),
    "decomposed": unicodedata.normalize("NFD", CLEAN).encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode("utf-16")),
    "wrapped": "".join(f"<s> {line} </s>\n" for line in CLEAN.splitlines()).encode(),
}


def trained(text, encoding="utf-8", **settings):
    return jaxlm.HPYLM(**settings).fit(text, sweeps=2, encoding=encoding)


@pytest.fixture
def saved(tmp_path):
    def save(data, name="text"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


@pytest.mark.parametrize("chars", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_model(saved, form, chars):
    clean = CLEAN.splitlines() if chars else TOKENS
    assert_same_model(trained(saved(FORMS[form]), chars=chars), trained(clean, chars=chars))


def test_several_files_and_standard_input(saved, monkeypatch):
    first, rest = CLEAN.split("\n", 1)
    several = trained([saved(first.encode(), "1"), saved(gzip.compress(rest.encode()), "2.gz")])
    np.testing.assert_array_equal(several.log_probs(TOKENS), trained(TOKENS).log_probs(TOKENS))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(FORMS["gzip"]))))
    assert_same_model(trained("-"), trained(TOKENS))


def test_lines_and_letters_that_straddle_a_read(saved):
    lines = [["が" * (n % 7 + 1), "é"] for n in range(60_000)]
    text = unicodedata.normalize("NFD", "".join(" ".join(line) + "\r\n" for line in lines))
    model = trained(saved(text.encode()))
    assert_same_model(model, trained(lines))
    assert model.encode(saved(text.encode())).line_count == len(lines)


@pytest.mark.parametrize("encoding", ["euc-jp", "shift_jis", "utf-16-le"])
def test_other_encodings_need_naming(saved, encoding):
    path = saved("猫 が 鳴く\n".encode(encoding))
    assert trained(path, encoding).words[3:] == ["猫", "が", "鳴く"]
    with pytest.raises(InputError, match=f"{path}.*--encoding"):
        trained(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b" \n\n<s> </s>\n", "empty"),
        (b"a b\n\nc <s> d\n", "line 3, word 2: <s>"),
        (b"a\n" * 2000 + b"c </s> d\n", "line 2001, word 2: </s>"),
        (gzip.compress(b"a b\n" * 99)[:-9], "cannot read"),
        (b"\x1f\x8b\x08\x00" + bytes(range(99)), "cannot read"),
        (b"a " + b"b" * 5000, "line 1, word 2: .*limit"),
        ("吾輩は猫である。名前はまだ無い。\nどこで生れたか。\n".encode(), "--chars"),
        ("猫が好き\n犬も好き\n".encode(), "--chars"),
    ],
)
def test_bad_files_are_refused(saved, data, message):
    with pytest.raises(InputError, match=message):
        trained(saved(data))


@pytest.mark.parametrize(
    ("sentences", "message"),
    [
        ("the cat sat", "lists of words"),
        ("cat", "cannot read cat"),
        (["the cat", "sat"], "sentence 1 must be a list"),
        (pd.Series([["a"], math.nan]), "sentence 2 must be a list"),
        ([["a"], ["b", math.nan]], "sentence 2, word 2: .*string"),
        ([["a", ["b"]]], "sentence 1, word 2"),
        ([["a", ""]], "sentence 1, word 2: .*empty"),
        ([[], ["new york"]], "sentence 2, word 1: .*white space"),
        ([["\ud800"]], "Unicode"),
        ([], "empty"),
        (None, "no text"),
    ],
)
def test_bad_token_lists_are_refused(sentences, message):
    with pytest.raises(InputError, match=message):
        trained(sentences)


def test_generators_series_and_arrays_train_alike():
    decomposed = [[unicodedata.normalize("NFD", word) for word in line] for line in TOKENS]
    for sentences in (
        (iter(line) for line in TOKENS),
        pd.Series(TOKENS, index=[7, 3, 5]),
        np.array(TOKENS),
        decomposed,
    ):
        assert_same_model(trained(sentences), trained(TOKENS))


@pytest.mark.parametrize("kind", [jaxlm.HPYLM, jaxlm.LWLM])
@pytest.mark.parametrize(
    ("text", "order"),
    [([["a"]], 5), ([["a", "b"]] * 4, 1), ([["a", "b", "c"] * 2000], 3), ([["<unk>", "a"], ["a"]], 2)],
)
def test_odd_corpora_simply_work(kind, text, order):
    model = kind(order).fit(text, sweeps=2, chains=1)
    assert np.isfinite(model.log_probs([["x", "a", "y", "z"]])).all()
    assert model.distribution(["x", "y"]).sum() == pytest.approx(1)


def test_closed_vocabularies():
    text = [["a", "b", "a"], ["c", "a", "c"]]
    assert_same_model(*(trained(each, min_count=2) for each in (text, [["a", "<unk>", "a"], text[1]])))
    listed = trained(text, vocabulary=["a", "z"])
    assert listed.words[3:] == ["a", "z"]
    assert listed.score_words([["z", "b", "<unk>"]])["unseen"].tolist() == [False, True, False, False]
    assert sum(listed.tables(["a", "<unk>"])["a"]) == 1


def test_a_declared_size_gives_each_unseen_word_its_share():
    model = trained([["a", "b"]], vocab_size=10)
    assert model.distribution(["a"])[2] == pytest.approx(7 * model.prob("new", ["a"]))
    with pytest.raises(InputError, match="too small"):
        trained([["a", "b"]], vocab_size=3)


def test_word_ids_belong_to_one_vocabulary():
    text = trained([["a", "b"]]).encode([["a"]])
    assert len(trained([["a", "b"]]).log_probs(text)) == 2
    with pytest.raises(InputError, match="another vocabulary"):
        trained([["b", "a"]]).log_probs(text)


def test_contexts_are_checked(plain):
    assert plain.prob("cat", ["<s>", "on", "sees", "the"]) == plain.prob("cat", ["sees", "the"])
    assert plain.prob("cat", ["<s>", "the"]) != plain.prob("cat", ["the"])
    for context in ("sees the", ["the", "<s>"], ["</s>"], ["sees the"]):
        with pytest.raises(InputError):
            plain.prob("cat", context)


def test_limits_refuse_before_training(monkeypatch):
    with pytest.raises(InputError, match="--order"):
        jaxlm.HPYLM(limits.MAX_ORDER + 1)
    with pytest.raises(InputError, match="GB"):
        jaxlm.LWLM().fit(TOKENS, sweeps=10**12, samples=10**11)
    monkeypatch.setattr(limits, "MAX_NGRAMS", 10)
    with pytest.raises(InputError, match="n-grams"):
        trained(TOKENS)
    monkeypatch.setattr("jaxlm.text.encoding.MAX_TOKENS", 5)
    with pytest.raises(InputError, match="tokens"):
        trained(TOKENS)
