"""The latent model on PTB: with default settings, and with the command that docs/models.md gives."""

import json
import tempfile
from importlib.util import find_spec
from pathlib import Path

from timing import Rows, command, shown

LONG_RUN = ("--order", 5, "--sweeps", 80)


def _train_and_score(name: str, ptb: Path, model: Path, *options: object) -> Rows:
    run = command("train", ptb / "train.txt", "--latent", "-o", model, *options)
    score = command("score", model, ptb / "test.txt", "--json")
    size = f"{run.megabytes / 1e3:.1f} GB at the peak, a file of {model.stat().st_size / 1e6:,.0f} MB"
    return [
        (f"{name}: test perplexity", f"{json.loads(score.output)['perplexity']:.1f}"),
        (f"{name}: training", f"{shown(run.seconds)}, {size}"),
        (f"{name}: scoring the test set", shown(score.seconds)),
        (f"{name}: load and predict", shown(command("predict", model, "the company", repeats=3).seconds)),
    ]


def _decode_and_export(test: Path, model: Path, arpa: Path) -> Rows:
    lines = test.read_text().splitlines()
    words = sum(len(line.split()) for line in lines)
    rows = [
        (
            "default: decoding, 100 samples a word",
            f"{words / command('decode', model, test).seconds:,.0f} words/s",
        )
    ]
    measured = shown(command("export", model, "-o", arpa).seconds)
    if find_spec("kenlm"):
        import kenlm

        log10 = sum(map(kenlm.Model(str(arpa)).score, lines))
        measured += f", test perplexity {10 ** (-log10 / (words + len(lines))):.1f} in KenLM"
    return [*rows, ("default: ARPA approximation", measured)]


def measure(data: Path) -> Rows:
    ptb = data / "ptb"
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model")
        command("demo")
        rows = [("demo", shown(command("demo").seconds)), *_train_and_score("default", ptb, model)]
        rows += _decode_and_export(ptb / "test.txt", model, Path(folder, "arpa"))
        return rows + _train_and_score("long run", ptb, model, *LONG_RUN, "--valid", ptb / "valid.txt")
