"""Newspaper scale, and how a sweep's rate holds up, on synthetic text."""

import tempfile
from pathlib import Path

import numpy as np

import jaxlm
from synthetic import write_corpus, write_zipf_words
from timing import Rows, command, shown
from training import settled_sweep


def _newspaper(ptb: Path, text: Path, model: Path) -> Rows:
    small = command("train", ptb, "-o", model, repeats=3)
    small_rate = jaxlm.load(model).tokens / small.seconds
    write_corpus(text)
    run, loaded = command("train", text, "-o", model), jaxlm.load(model)
    _, types, _, trigrams = np.diff(loaded.snapshot.trie.levels)
    cost, rate = f"{shown(run.seconds)}, {run.megabytes:,.0f} MB", loaded.tokens / run.seconds
    return [
        ("the synthetic corpus", f"{loaded.tokens:,} tokens, {types:,} types, {trigrams:,} trigrams"),
        ("train, order 3", f"{cost}; {rate / small_rate:.2f} times PTB's tokens/s"),
        (
            f"load its {model.stat().st_size / 1e6:,.0f} MB and predict",
            shown(command("predict", model, "w1 w2", repeats=3).seconds),
        ),
    ]


def _zipf(text: Path) -> Rows:
    sweeps = {}
    for millions in (1, 10, 40):
        write_zipf_words(text, millions)
        sweeps[millions] = settled_sweep(text, 3)
    rates = np.median([[rate() for rate in sweeps.values()] for _ in range(3)], axis=0)
    return [
        (
            f"a sweep of {millions} M Zipf words",
            f"{rate / 1e6:.1f} M tokens/s, {rate / rates[0]:.2f} of the first",
        )
        for millions, rate in zip(sweeps, rates, strict=True)
    ]


def measure(data: Path) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        text, model = Path(folder, "text"), Path(folder, "model")
        return _newspaper(data / "ptb/train.txt", text, model) + _zipf(text)
