"""Every command and public method, on a small input and on large ones of other kinds."""

import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import jaxlm
from timing import Rows, command, seconds, shown


def _commands(text: Path, options: tuple[object, ...], model: Path, out: Path) -> dict[str, float]:
    runs = {
        "train": ("train", text, "-o", model, *options),
        "train --from, 10 sweeps": ("train", "--from", model, "-o", out, "--sweeps", 10),
        "score": ("score", model, text),
        "score --words": ("score", model, text, "--words"),
        "predict": ("predict", model),
        "generate": ("generate", model),
        "inspect": ("inspect", model),
        "export": ("export", model, "-o", out),
        "report": ("report", model, "-o", out),
    }
    if "--latent" in options:
        runs |= {"decode": ("decode", model, text), "table": ("table", model)}
    return {f"`jaxlm {name}`": command(*arguments).seconds for name, arguments in runs.items()}


def _methods(text: Path, path: Path, out: Path) -> dict[str, float]:
    model = jaxlm.load(path)
    with text.open(encoding="utf-8") as lines:
        *context, word = model.vocabulary.split(next(lines))[: model.order]
    calls: dict[str, Callable[[], object]] = {
        "load": lambda: jaxlm.load(path),
        "save": lambda: model.save(out),
        "encode": lambda: model.encode(text),
        "prob": lambda: model.prob(word, context),
        "distribution": lambda: model.distribution(context),
        "predict": lambda: model.predict(context),
        "generate, 100 sentences": lambda: model.generate(100, seed=0),
        "tables": lambda: model.tables(context),
        "statistics": model.statistics,
        "diagnose": model.diagnose,
    }
    if isinstance(model, jaxlm.HPYLM):
        encoded = model.encode(text)
        calls |= {
            "log_probs, from ids": lambda: model.log_probs(encoded),
            "score_sentences, from ids": lambda: model.score_sentences(encoded),
            "contexts": model.contexts,
            "path_counts, 1,000 queries": lambda: model.path_counts([word] * 1000, [context] * 1000),
            "prob_draws, 1,000 draws": lambda: model.prob_draws([word], [context]),
        }
    else:
        calls |= {"latent_words": model.latent_words}
    return {f"`{name}`": seconds(call, 3) for name, call in calls.items()}


def measure(data: Path) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        model, out, one_line = (Path(folder, name) for name in ("model", "out", "line"))
        one_line.write_text((data / "ptb/train.txt").read_text().replace("\n", " "))
        inputs = {
            "toy": (data / "toy/bigrams.txt", ()),
            "japanese, order 5": (data / "japanese/train.txt", ("--order", 5)),
            "japanese, characters, order 8": (data / "japanese/train.txt", ("--chars", "--order", 8)),
            "PTB on one line": (one_line, ()),
            "austen, latent": (data / "austen/persuasion.txt", ("--latent",)),
        }
        _commands(data / "toy/bigrams.txt", ("--latent",), model, out)  # compiles
        times: dict[str, dict[str, float]] = defaultdict(dict)
        for name, (text, options) in inputs.items():
            for interface, took in (
                _commands(text, options, model, out) | _methods(text, model, out)
            ).items():
                times[interface][name] = took
    cells = {
        interface: [shown(row[name]) if name in row else "" for name in inputs]
        for interface, row in times.items()
    }
    return [
        ("interface", " | ".join(inputs)),
        *((interface, " | ".join(row)) for interface, row in cells.items()),
    ]
