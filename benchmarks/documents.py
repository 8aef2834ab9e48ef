"""Mixtures, the document's past, scoring a word at a time, and surprisal studies."""

import csv
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import jaxlm
from timing import Rows, command, seconds, shown

STUDY_WORDS = 10_000


def _generation(name: str, model, count: int) -> Rows:
    words = sum(map(len, model.generate(count, seed=0)))
    rate = words / seconds(lambda: model.generate(count, seed=0), 3)
    return [(f"{name}: generation", f"{rate:,.0f} words/s")]


def _stepping(name: str, model, words: list[str]) -> Rows:
    def step_through(state):
        for word in words:
            state, _ = model.advance(state, word)

    early, late = (
        shown(seconds(lambda state=state: step_through(state), 3) / len(words))
        for state in (model.start(), model.start(words * 20))
    )
    return [(f"{name}: advance, at the start and after {20 * len(words):,} words", f"{early}; {late}")]


def mixture(data: Path, folder: Path) -> Rows:
    test, valid, rows = data / "adaptation/test.txt", data / "adaptation/valid.txt", []
    for name in ("general.txt.gz", "train.txt"):
        command("train", data / "adaptation" / name, "-o", folder / name.split(".")[0])
    run = command(
        "mix", folder / "general", folder / "train", "--valid", valid, "-o", folder / "mix", repeats=3
    )
    model, export = (
        jaxlm.load(folder / "mix"),
        command("export", folder / "mix", "-o", folder / "arpa", repeats=3),
    )
    rows += [
        ("mixture: test perplexity", f"{model.perplexity(test):.2f}, weights {np.round(model.weights, 3)}"),
        ("mixture: the commands mix and export", f"{shown(run.seconds)}; {shown(export.seconds)}"),
    ]
    if find_spec("kenlm"):
        import kenlm

        reader, lines = kenlm.Model(str(folder / "arpa")), test.read_text().splitlines()
        seen = [score for line in lines for score, _, unseen in reader.full_scores(line) if not unseen]
        rows.append(("mixture: perplexity of the export in KenLM", f"{10 ** -np.mean(seen):.2f}"))
    return (
        rows
        + _generation("mixture", model, 10_000)
        + _stepping("mixture", model, test.read_text().split()[:200])
    )


def _study(test: Path, table: Path) -> Path:
    """The fewest lines that hold enough words."""
    lines = test.read_text().splitlines()
    count = np.searchsorted(np.cumsum([len(line.split()) for line in lines]), STUDY_WORDS) + 1
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([("item", "sentence"), *enumerate(lines[:count])])
    return table


def _past(name: str, model, ptb: Path) -> Rows:
    test = model.encode(ptb / "test.txt")
    settings = False, True, model.fit_adaptation(ptb / "valid.txt")
    found = "; ".join(f"{model.perplexity(test, adapt=adapt):.1f}" for adapt in settings)
    return [(f"{name}: test perplexity alone, adapted, and with fitted settings", found)]


def plain(ptb: Path, folder: Path, order: int) -> Rows:
    name, path, table = f"order {order}", folder / "model", _study(ptb / "test.txt", folder / "study.csv")
    command("train", ptb / "train.txt", "--order", order, "-o", path)
    model = jaxlm.load(path)
    rows = _past(name, model, ptb)
    for text in (ptb / "test.txt", ptb / "train.txt"):
        tokens, took = (
            len(model.log_probs(text)),
            seconds(lambda text=text: model.log_probs(text, adapt=True), 3),
        )
        rows.append(
            (f"{name}: adapting to {tokens:,} tokens, reading included", f"{tokens / took:,.0f} tokens/s")
        )
    rows.append(
        (f"{name}: fitting the settings", shown(seconds(lambda: model.fit_adaptation(ptb / "valid.txt"), 1)))
    )
    for added in ("--words", "--entropy", "--entropy --interval 0.95"):
        run = command("score", path, table, "--column", "sentence", *added.split(), repeats=3)
        rows.append((f"{name}: score --column {added}, {STUDY_WORDS:,} words", shown(run.seconds)))
    return rows + _stepping(name, model, (ptb / "test.txt").read_text().split()[:200])


def latent(ptb: Path, folder: Path, path: Path) -> Rows:
    model, name, table = jaxlm.load(path), "long latent run", _study(ptb / "test.txt", folder / "study.csv")
    run = command("score", path, table, "--column", "sentence", "--entropy")
    return [
        *_past(name, model, ptb),
        (f"{name}: score --column --entropy, {STUDY_WORDS:,} words", shown(run.seconds)),
        *_generation(name, model, 2048),
        *_stepping(name, model, (ptb / "test.txt").read_text().split()[:200]),
    ]


def measure(data: Path) -> Rows:
    ptb = data / "ptb"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return mixture(data, folder) + plain(ptb, folder, 3) + plain(ptb, folder, 5)
