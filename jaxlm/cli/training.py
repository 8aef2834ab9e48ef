"""jaxlm train"""

import time
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxlm.api import HPYLM, LWLM, load
from jaxlm.cli.output import tell
from jaxlm.errors import InputError
from jaxlm.files.writing import claimed, is_stream
from jaxlm.text.sources import Layout, read_word_list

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
    "resume",
    *Layout._fields,
)


def _new_model(options: Namespace, given: dict[str, Any]) -> HPYLM | LWLM:
    if not options.text:
        raise InputError("name a TEXT to train on")
    if options.latent and given.keys() & {"ngrams", "vocab_size"}:
        raise InputError("--latent cannot go with --ngrams or --vocab-size")
    if "alpha" in given and not options.latent:
        raise InputError("--alpha is for a --latent model")
    vocabulary = (
        [*read_word_list(options.vocab, options.encoding), *[" "] * options.chars] if options.vocab else None
    )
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
    checkpoint = None if is_stream(options.output) else f"{options.output}.checkpoint"
    inputs = [path for path in (*options.text, options.valid, options.vocab, options.earlier) if path]
    with claimed(options.output, inputs), claimed(checkpoint, inputs) if checkpoint else nullcontext():
        _train(options, checkpoint)


def _train(options: Namespace, checkpoint: str | None) -> None:
    began = time.monotonic()
    values = {name: getattr(options, name) for name in _MODEL_OPTIONS}
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    model = _earlier_model(options, given) if options.earlier else _new_model(options, given)
    if options.resume and checkpoint and not Path(checkpoint).exists():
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
        if checkpoint:
            tell("To go on, run the same command with --resume.")
        raise
    accepted = f", acceptance rate {model.acceptance_rate:.4f}" if isinstance(model, LWLM) else ""
    size = f"{model.tokens:,} tokens, {len(model.words) - 1:,} types"
    tell(f"Wrote {options.output}: {size}{accepted}, {time.monotonic() - began:.1f} s")
