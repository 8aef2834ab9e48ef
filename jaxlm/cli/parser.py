"""The commands and their options. `run` names the module and function of each."""

import argparse
from typing import Any, NoReturn

from jaxlm.errors import InputError
from jaxlm.models import KINDS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def numbers(text: str) -> list[float | None]:
    return [None if value.strip().lower() == "none" else float(value) for value in text.split(",")]


def _count(parser: Any, option: str, default: int | None, explanation: str) -> None:
    suffix = "" if default is None else f" (default {default})"
    parser.add_argument(option, type=int, default=default, metavar="N", help=explanation + suffix)


def _flag(parser: Any, option: str, explanation: str) -> None:
    parser.add_argument(option, action="store_true", help=explanation)


def _text(parser: Any, nargs: str, counts: bool = True) -> None:
    parser.add_argument("text", nargs=nargs, metavar="TEXT", help="one sentence a line; - is standard input")
    _layout(parser, counts)


def _layout(parser: Any, counts: bool = True) -> None:
    parser.add_argument("--encoding", default="utf-8", metavar="E", help="of text with no byte-order mark")
    _flag(parser, "--ids", "each line begins with an id")
    if counts:
        _flag(parser, "--counts", "each line ends with the number of times that it occurs")


def _output(parser: Any, name: str, required: bool = True) -> None:
    parser.add_argument(
        "-o", "--output", required=required, metavar=name, help="the file to write; - is standard output"
    )


def _train(parser: argparse.ArgumentParser) -> None:
    _text(parser, "*")
    _output(parser, "MODEL")
    model = parser.add_argument_group("the model")
    _count(model, "--order", None, "the n of the n-grams (default 3, or 5 with --latent)")
    _flag(model, "--chars", "model characters, not words")
    _flag(model, "--ngrams", "each line is one event, context then word, with no boundaries")
    _count(model, "--vocab-size", None, "the world holds N types, each with base mass 1/N")
    model.add_argument("--vocab", metavar="FILE", help="a word list; other words become <unk>")
    _count(model, "--min-count", None, "rarer words become <unk>")
    model.add_argument(
        "--discount", type=numbers, metavar="D,...", help="hold these fixed, root first; none samples one"
    )
    model.add_argument(
        "--strength", type=numbers, metavar="T,...", help="likewise; if negative, --strength=T,..."
    )
    kinds = model.add_mutually_exclusive_group()
    for name, (_, flag, purpose) in KINDS.items():
        if flag:
            kinds.add_argument(f"--{flag}", dest="kind", action="store_const", const=name, help=purpose)
    model.add_argument("--alpha", type=float, metavar="A", help="a symmetric Dirichlet emission prior")
    _count(model, "--longest", None, "the most characters in a segmenter's word (default 16)")
    _count(model, "--letter-order", None, "the n of a segmenter's spelling model (default 3)")
    run = parser.add_argument_group("the run")
    _count(
        run,
        "--sweeps",
        None,
        "burn-in included (default 100, or more for a small text; 60 with --latent or --segment)",
    )
    _count(run, "--burn-in", None, "sweeps before the first sample (default half of --sweeps)")
    _count(
        run,
        "--samples",
        None,
        "states kept from each chain (default 8 or more; 3 with --latent, 1 with --segment)",
    )
    _count(run, "--chains", None, "independent chains (default 1, or 4 with --latent or --segment)")
    _flag(
        run, "--until-converged", "run four chains to an R-hat of 1.01 and an ESS of 400; --sweeps is a cap"
    )
    run.add_argument("--device", choices=("cpu", "gpu"), default="cpu", help="of the hyperparameter steps")
    _count(run, "--seed", 0, "the same seed gives the same model")
    run.add_argument(
        "--hyper", choices=("gibbs", "teh", "nuts"), help="samples discount and strength (default gibbs)"
    )
    run.add_argument("--move", choices=("slice", "gibbs"), default="slice", help="samples latent words")
    run.add_argument("--valid", metavar="TEXT", help="weigh the latent and plain models on this text")
    _flag(run, "--resume", "finish an interrupted run of this same command")
    run.add_argument(
        "--from", dest="earlier", metavar="MODEL", help="train this model further, adding any TEXT"
    )


def _score(parser: argparse.ArgumentParser) -> None:
    _text(parser, "+")
    _flag(parser, "--json", "print JSON")
    rows = parser.add_mutually_exclusive_group()
    _flag(rows, "--sentences", "a row for each line")
    _flag(rows, "--words", "a row for each token")
    parser.add_argument(
        "--column", metavar="NAME", help="TEXT is a CSV or TSV table; rows carry its other columns"
    )
    _flag(parser, "--entropy", "add the entropy of the next word, before each token; implies --words")
    parser.add_argument(
        "--interval",
        type=float,
        nargs="?",
        const=0.95,
        metavar="P",
        help="add an HPYLM's credible interval of each surprisal (default 0.95); implies --words",
    )
    _flag(parser, "--no-start", "begin each line with no context, not with <s>")
    _flag(parser, "--no-end", "do not score </s>")
    _flag(parser, "--adapt", "learn from the document so far; each file is one")
    parser.add_argument(
        "--valid",
        action="append",
        metavar="TEXT",
        help="fit the settings of --adapt on this; may be repeated",
    )


def _mix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="two or more, of any kinds and vocabularies"
    )
    _output(parser, "MODEL")
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--valid", metavar="TEXT", help="fit the weights on this held-out text")
    weights.add_argument(
        "--weights", type=numbers, metavar="W,...", help="one for each model (default equal)"
    )
    _layout(parser)


def _predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("context", nargs="?", default="", help="mid-sentence unless it begins with <s>")
    _count(parser, "--top", 10, "how many words")


def _generate(parser: argparse.ArgumentParser) -> None:
    _count(parser, "--count", 10, "how many sentences")
    _count(parser, "--max-length", 200, "cut a sentence off at N tokens")
    _count(parser, "--seed", None, "the same seed gives the same sentences")


def _inspect(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--context", default="", help="the restaurant to show (default the root)")
    _flag(which, "--all", "show every restaurant of a small model")
    _count(parser, "--top", None, "how many dishes of each (default 10, or all with --all)")
    _flag(parser, "--json", "print JSON")


def _compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help="HPYLMs of one text and vocabulary")
    _count(parser, "--sweeps", None, "for the leave-one-out score (default by the size of the text)")
    _count(parser, "--seed", 0, "the same seed gives the same table")
    _flag(parser, "--json", "print JSON")


def _decode(parser: argparse.ArgumentParser) -> None:
    _text(parser, "+")
    _count(parser, "--top", 5, "latent words shown for each word")
    _count(parser, "--chain", None, "give this chain's own latent words (default: pool all chains)")
    _count(parser, "--beam", 5000, "keep the latent histories with 1/N of the probability")
    _flag(parser, "--json", "print JSON")
    _output(parser, "FILE", required=False)


def _similar(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("word", metavar="WORD")
    _count(parser, "--top", 10, "how many words")


def _table(parser: argparse.ArgumentParser) -> None:
    _count(parser, "--top", None, "how many rows (default all)")
    parser.add_argument("--word", metavar="W", help="only pairs that hold this word")
    _flag(parser, "--identical", "also list the words that are their own latent word")
    _count(parser, "--chain", 0, "whose latent words to use")


def _segment(parser: argparse.ArgumentParser) -> None:
    _text(parser, "+", counts=False)
    _flag(parser, "--gold", "TEXT has its true spaces: segment it without them, and compare")
    _flag(parser, "--json", "print JSON")
    _output(parser, "FILE", required=False)


def _export(parser: argparse.ArgumentParser) -> None:
    _output(parser, "FILE.arpa")
    parser.add_argument(
        "--prune", type=float, default=0.0, metavar="T", help="drop n-grams worth less, e.g. 1e-6"
    )
    _count(parser, "--words", None, "text that a latent model generates, to choose the n-grams to list")
    _count(parser, "--seed", 0, "for that text")


def _validate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--command", metavar="PROGRAM", help="check this program's sampler, not ours")
    _flag(parser, "--deep", "run longer, to find smaller faults")
    _count(parser, "--seed", 0, "of the checks")
    parser.add_argument("--only", metavar="CHECK", help="run one check: predictive, exact, joint or real")
    _count(parser, "--burn-in", None, "sweeps to discard after each start (default 30)")
    parser.add_argument(
        "--timeout", type=float, default=20.0, metavar="SECONDS", help="for each answer (default 20)"
    )


_COMMANDS = (  # name, module, whether it takes a MODEL, its options, what it does
    ("demo", "demo", False, lambda parser: None, "train on Python's own documentation and show the result"),
    ("train", "training", False, _train, "train a model on text"),
    ("score", "scoring", True, _score, "perplexity, or the log probability of each line or token"),
    ("predict", "model_commands", True, _predict, "the most probable next words"),
    ("generate", "model_commands", True, _generate, "draw sentences"),
    (
        "inspect",
        "inspecting",
        True,
        _inspect,
        "sizes, hyperparameters, diagnostics and one restaurant's tables",
    ),
    ("compare", "comparing", False, _compare, "the evidence and leave-one-out score of each model"),
    ("mix", "mixing", False, _mix, "make one model of several"),
    ("similar", "model_commands", True, _similar, "the words that stand for a word"),
    ("decode", "model_commands", True, _decode, "the latent words of new text"),
    ("table", "model_commands", True, _table, "which words each latent word emits"),
    ("segment", "segmenting", True, _segment, "put spaces between the words of a text"),
    ("export", "model_commands", True, _export, "write an ARPA file"),
    (
        "report",
        "model_commands",
        True,
        lambda parser: _output(parser, "FILE.html"),
        "write an HTML page about a model",
    ),
    ("validate", "validating", False, _validate, "check a sampler against exact answers"),
)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="jaxlm", description="Bayesian n-gram language models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module, takes_model, add_options, purpose in _COMMANDS:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=(module, name))
        if takes_model:
            command.add_argument("model", metavar="MODEL")
        add_options(command)
    return parser
