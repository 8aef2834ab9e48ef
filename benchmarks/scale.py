"""Newspaper scale, and how each command grows from PTB's size to ten times that, on synthetic text."""

import tempfile
from pathlib import Path

import numpy as np

import jaxlm
from synthetic import write_corpus
from timing import Rows, Run, command, python, shown
from training import sweep_rate

_PTB_SIZED = 34_500  # sentences
_SAVE = "import jaxlm, sys; jaxlm.load(sys.argv[1]).save(sys.argv[2])"


def _cost(run: Run) -> str:
    return f"{shown(run.seconds)}, {run.megabytes:,.0f} MB"


def _newspaper(ptb: Path, text: Path, model: Path) -> Rows:
    small = command("train", ptb, "-o", model, repeats=3)
    small_rate = jaxlm.load(model).tokens / small.seconds
    write_corpus(text)
    run, loaded = command("train", text, "-o", model), jaxlm.load(model)
    _, types, _, trigrams = np.diff(loaded.ngram_snapshot(None, 0).trie.levels)
    rate = sweep_rate(text, 3, settle=10)
    return [
        ("the synthetic corpus", f"{loaded.tokens:,} tokens, {types:,} types, {trigrams:,} trigrams"),
        (
            "train, order 3",
            f"{_cost(run)}; {loaded.tokens / run.seconds / small_rate:.2f} times PTB's tokens/s",
        ),
        ("a sweep", f"{rate / 1e6:.1f} M tokens/s, {rate / sweep_rate(ptb, 3):.2f} times PTB's"),
        (
            f"load its {model.stat().st_size / 1e6:,.0f} MB and predict",
            shown(command("predict", model, "w1 w2", repeats=3).seconds),
        ),
    ]


def _each_command(text: Path, model: Path, out: Path, sentences: int) -> dict[str, Run]:
    write_corpus(text, sentences)
    return {
        "train": command("train", text, "-o", model),
        "score": command("score", model, text, repeats=3),
        "export": command("export", model, "-o", out, repeats=3),
        "load and save": python("-c", _SAVE, model, out),
        "load and predict": command("predict", model, "w1 w2", repeats=3),
    }


def measure(data: Path) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        text, model, out = (Path(folder, name) for name in ("text", "model", "out"))
        small, large = (_each_command(text, model, out, _PTB_SIZED * times) for times in (1, 10))
        rows = [
            (f"{name}, at 1 and 10 times PTB's size", f"{_cost(small[name])}; {_cost(large[name])}")
            for name in small
        ]
        return rows + _newspaper(data / "ptb/train.txt", text, model)
