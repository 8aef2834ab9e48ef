"""jaxlm train"""

import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxlm.api import HPYLM, LWLM, load
from jaxlm.cli.output import tell
from jaxlm.errors import InputError
from jaxlm.files.writing import require_writable
from jaxlm.text.reading import read_lines

_MODEL_OPTIONS = ("order", "chars", "ngrams", "vocab_size", "min_count", "discount", "strength", "alpha")
_RUN_OPTIONS = (
    "sweeps",
    "burn_in",
    "samples",
    "chains",
    "seed",
    "hyper",
    "move",
    "valid",
    "encoding",
    "resume",
)


def _word_list(options: Namespace) -> list[str]:
    words = [word for line in read_lines(options.vocab, options.encoding) for word in line.split()]
    if not words:
        raise InputError(f"the word list {options.vocab} is empty")
    return [*words, " "] if options.chars else words


def _new_model(options: Namespace, given: dict[str, Any]) -> HPYLM | LWLM:
    if not options.text:
        raise InputError("name a TEXT to train on")
    if options.latent and given.keys() & {"ngrams", "vocab_size"}:
        raise InputError("--latent cannot go with --ngrams or --vocab-size")
    if "alpha" in given and not options.latent:
        raise InputError("--alpha is for a --latent model")
    vocabulary = _word_list(options) if options.vocab else None
    return LWLM(**given, vocabulary=vocabulary) if options.latent else HPYLM(**given, vocabulary=vocabulary)


def _earlier_model(options: Namespace, given: dict[str, Any]) -> HPYLM | LWLM:
    model = load(options.earlier)
    if (
        replace(model.settings, **given) != model.settings
        or options.vocab
        or options.latent > isinstance(model, LWLM)
    ):
        raise InputError(f"--from keeps the settings of {options.earlier}: leave out those that differ")
    return model


def train(options: Namespace) -> None:
    began, checkpoint = time.monotonic(), f"{options.output}.checkpoint"
    inputs = [path for path in (*options.text, options.valid, options.vocab, options.earlier) if path]
    require_writable(options.output, inputs)
    require_writable(checkpoint, inputs)
    values = {name: getattr(options, name) for name in _MODEL_OPTIONS}
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    model = _earlier_model(options, given) if options.earlier else _new_model(options, given)
    if options.resume and not Path(checkpoint).exists():
        tell(f"There is no {checkpoint}, so training starts from the beginning.")
    run = {name: getattr(options, name) for name in _RUN_OPTIONS} | {
        "checkpoint": checkpoint,
        "progress": True,
    }
    files = [Path(path) for path in options.text]
    try:
        if options.earlier:
            known = len(model.digests)
            model.fit_more(files or None, **run)
            if repeated := known + len(files) - len(model.digests):
                tell(f"{repeated} of the files were in the model already, and were not added again.")
        else:
            model.fit(files, **run)
        model.save(options.output)
    except KeyboardInterrupt:
        tell("To go on, run the same command with --resume.")
        raise
    accepted = f", acceptance rate {model.acceptance_rate:.4f}" if isinstance(model, LWLM) else ""
    size = f"{model.tokens:,} tokens, {len(model.words) - 1:,} types"
    tell(f"Wrote {options.output}: {size}{accepted}, {time.monotonic() - began:.1f} s")
