"""Every command and public method, on a small input, on a large one and at ten times that size."""

import csv
import tempfile
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import jaxlm
from jaxlm.text.reading import read_lines
from timing import Rows, command, seconds, shown

SIZES = (2_000, 200_000, 2_000_000)  # words to train on
_TEST_SHARE, _UNSPACED_SHARE = 50, 10  # those texts are so many times smaller


def _write_texts(lines: list[str], size: int, folder: Path) -> None:
    def first(words: int, of: list[str]) -> list[str]:
        return of[: sum(total < words for total in accumulate(line.count(" ") + 1 for line in of)) + 1]

    train, test = first(size, lines), first(size // _TEST_SHARE, lines[::-1])
    for name, rows in {
        "train": train,
        "test": test,
        "ids": [f"s{number} {line}" for number, line in enumerate(train)],
        "counts": [f"{line}\t1" for line in train],
        "unspaced": [line.replace(" ", "") for line in first(size // _UNSPACED_SHARE, lines)],
    }.items():
        (folder / name).write_text("\n".join([*rows, ""]), encoding="utf-8")
    with (folder / "table").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("item", "sentence"), *enumerate(test)])


# A word in capitals is a file.
_COMMANDS = """
train TRAIN -o PLAIN
train IDS --ids --order 2 -o BIGRAMS
train COUNTS --counts -o OUT
train TEST --from PLAIN --sweeps 10 -o OUT
score PLAIN TRAIN
score PLAIN TRAIN --words
score PLAIN TRAIN --adapt
score PLAIN TABLE --column sentence --words
score PLAIN TEST --words --entropy
score PLAIN TEST --words --interval 0.95
predict PLAIN
generate PLAIN
inspect PLAIN --json
export PLAIN -o OUT
report PLAIN -o OUT
compare PLAIN BIGRAMS
mix PLAIN BIGRAMS --valid TEST -o MIXED
score MIXED TRAIN
export MIXED -o OUT
train TRAIN --latent --sweeps 4 --chains 2 -o LATENT
score LATENT TEST
generate LATENT
similar LATENT the
decode LATENT TEST
table LATENT
report LATENT -o OUT
train UNSPACED --segment --sweeps 10 -o SEGMENTER
segment SEGMENTER TEST --gold
score SEGMENTER UNSPACED
generate SEGMENTER
inspect SEGMENTER
""".strip().splitlines()


def _commands(folder: Path) -> dict[str, float]:
    def run(line: str) -> float:
        return command(*(folder / word.lower() if word.isupper() else word for word in line.split())).seconds

    return {f"`jaxlm {line.removesuffix(' -o OUT')}`": run(line) for line in _COMMANDS}


def _methods(folder: Path) -> dict[str, float]:
    plain, latent, segmenter = (jaxlm.load(folder / name) for name in ("plain", "latent", "segmenter"))
    train, test, (*context, word) = folder / "train", folder / "test", ("one", "of", "the")
    encoded, states = plain.encode(train), [model.start(context) for model in (plain, latent)]
    calls: dict[str, Callable[[], object]] = {
        "load": lambda: jaxlm.load(folder / "plain"),
        "save": lambda: plain.save(folder / "out"),
        "encode(TRAIN)": lambda: plain.encode(train),
        "log_probs(ids)": lambda: plain.log_probs(encoded),
        "score_sentences(ids)": lambda: plain.score_sentences(encoded),
        "fit_adaptation(TEST)": lambda: plain.fit_adaptation(test),
        "prob": lambda: plain.prob(word, context),
        "advance": lambda: plain.advance(states[0], word),
        "distribution": lambda: plain.distribution(context),
        "generate(100)": lambda: plain.generate(100, seed=0),
        "tables": lambda: plain.tables(context),
        "contexts": plain.contexts,
        "diagnose": plain.diagnose,
        "path_counts(1,000 queries)": lambda: plain.path_counts([word] * 1000, [context] * 1000),
        "prob_draws": lambda: plain.prob_draws([word], [context]),
        "log_evidence": plain.log_evidence,
        "loo": plain.loo,
        "latent.advance": lambda: latent.advance(states[1], word),
        "latent.distribution": lambda: latent.distribution(context),
        "latent.similar": lambda: latent.similar(word),
        "latent.word_groups": latent.word_groups,
        "latent.latent_words": latent.latent_words,
        "segmenter.segment": lambda: segmenter.segment("itwasoneofthebestfilmsoftheyear."),
    }
    return {
        f"`{name}`": seconds(call, 1 if name in ("log_evidence", "loo") else 5)
        for name, call in calls.items()
    }


def measure(data: Path) -> Rows:
    lines, columns = list(read_lines(data / "english/train.txt.gz")), []
    for size in (SIZES[0], *SIZES):  # the first round compiles
        with tempfile.TemporaryDirectory() as folder:
            _write_texts(lines, size, Path(folder))
            columns.append(_commands(Path(folder)) | _methods(Path(folder)))
    rows = [(name, " | ".join(shown(column[name]) for column in columns[1:])) for name in columns[0]]
    return [("words in TRAIN", " | ".join(f"{size:,}" for size in SIZES)), *rows]
