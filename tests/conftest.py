import os
import subprocess
import sys

import numpy as np
import pytest

import jaxlm
from jaxlm.cli.main import run
from jaxlm_reference.records import lines_of
from jaxlm_reference.snapshot import path_counts

GROUPS = {
    "det": ["the", "a"],
    "animal": ["cat", "dog", "fox", "owl"],
    "verb": ["sees", "chases", "hears"],
    "day": ["monday", "tuesday", "friday", "sunday"],
    "on": ["on"],
    "stop": ["."],
}
PATTERNS = ["det animal verb det animal stop", "on day det animal verb stop", "det animal verb on day stop"]


def grammar_sentences(count, seed=0):
    """Within each of GROUPS, the words are synonyms."""
    rng = np.random.default_rng(seed)
    return [[str(rng.choice(GROUPS[slot])) for slot in rng.choice(PATTERNS).split()] for _ in range(count)]


def random_sentences(rng, count, words, longest=8):
    chances = 1 / np.arange(1, words + 1)
    lengths = rng.integers(1, longest + 1, count)
    return [[f"w{n}" for n in rng.choice(words, length, p=chances / chances.sum())] for length in lengths]


def invented_sentences(count, seed=0):
    """Of words that are random strings of letters."""
    rng = np.random.default_rng(0)
    lexicon = {
        f"w{n}": "".join(rng.choice(list("abcdefghiklmnoprstu"), rng.integers(2, 7))) for n in range(150)
    }
    return [
        [lexicon[word] for word in each]
        for each in random_sentences(np.random.default_rng(seed), count, 150, 6)
    ]


def write_lines(path, sentences):
    path.write_text("".join(" ".join(sentence) + "\n" for sentence in sentences), encoding="utf-8")
    return path


def assert_same_model(one, other):
    (facts, arrays), (other_facts, other_arrays) = one.to_state(), other.to_state()
    assert facts == other_facts
    assert arrays.keys() == other_arrays.keys()
    for name in arrays:
        np.testing.assert_array_equal(arrays[name], other_arrays[name], name)


def python(*arguments, env=None, **options):
    """Run a fresh interpreter."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Commands that the tests start share compiled code, and leave the user's cache alone."""
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("jax"))


@pytest.fixture(scope="session")
def sentences():
    return grammar_sentences(300)


@pytest.fixture(scope="session")
def plain(sentences):
    return jaxlm.HPYLM().fit(sentences, sweeps=20, chains=2)


@pytest.fixture(scope="session")
def latent(sentences):
    return jaxlm.LWLM(3).fit(sentences, sweeps=60, chains=2, samples=2)


@pytest.fixture(scope="session")
def segmenter():
    return jaxlm.NPYLM().fit(["".join(each) for each in invented_sentences(2000)], sweeps=20, chains=2)


@pytest.fixture
def folder(tmp_path, monkeypatch, sentences, plain, latent):
    """The working folder, with texts and models."""
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "train.txt", sentences)
    write_lines(tmp_path / "unspaced.txt", [["".join(sentence)] for sentence in sentences])
    write_lines(tmp_path / "test.txt", grammar_sentences(20, seed=1))
    plain.save("plain.jaxlm")
    latent.save("latent.jaxlm")
    return tmp_path


@pytest.fixture
def cli(capsys, folder):
    """Runs a command in this process. Returns its output or, if it is meant to fail, its one-line error."""

    def call(*arguments, fails=False):
        capsys.readouterr()
        status = run(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert out == ""
            assert err.count("\n") == 1
        return err if fails else out

    return call


def plain_backing_off(model, gram, latent):
    """What a latent model gives an n-gram's last word, by Teh's recursion, if its samples give `latent`."""
    snapshot, ids = model._plain.snapshot, list(map(model.vocabulary.id_of, gram))
    counts = path_counts(snapshot, lines_of(np.array(ids), np.array([len(ids)])))
    c_w, t_w, c, t = (each[:, 0].T for each in counts[:4])
    kept = model.plain_weight[0] * counts.base + (1 - model.plain_weight[0]) * latent
    for depth, (share, d, theta) in enumerate(
        zip(model.plain_weight, snapshot.discount, snapshot.strength, strict=True)
    ):
        own = share * (c_w[depth] - d * t_w[depth]) + (1 - share) * (c[depth] - d * t[depth]) * latent
        kept = (own + (theta + d * t[depth]) * kept) / (theta + c[depth])
    return kept.mean()
