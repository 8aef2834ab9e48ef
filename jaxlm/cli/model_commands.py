"""The commands that read a model."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from jaxlm.cli.output import aligned, emit, emit_table, json_text
from jaxlm.errors import InputError
from jaxlm.files.writing import claimed, replacing
from jaxlm.models.base import LanguageModel, load
from jaxlm.models.lwlm import LWLM
from jaxlm.models.lwlm.views import DecodedWord
from jaxlm.text.encoding import Text
from jaxlm.text.reading import STANDARD_STREAM, name_of
from jaxlm.text.vocabulary import shown
from jaxlm_reference.records import Array


def _text(model: LanguageModel, options: Namespace) -> Text:
    text = model.encode(
        [Path(path) for path in options.text], options.encoding, ids=options.ids, counts=options.counts
    )
    if not text.line_count:
        raise InputError(f"{' and '.join(map(name_of, options.text))}: the text is empty")
    return text


def _latent_model(path: str) -> LWLM:
    model = load(path)
    if model.kind != LWLM.kind:
        raise InputError(f"{path} has no latent words: train it with --latent")
    return model


def _cells(column: Array) -> Iterable[object]:
    if column.dtype.kind == "O":
        return map(shown, column.tolist())
    return map("%.6f".__mod__, column.tolist()) if column.dtype.kind == "f" else column.astype(int).tolist()


def perplexity_rows(result: dict[str, Any]) -> list[str]:
    seen = "undefined" if result["perplexity"] is None else f"{result['perplexity']:.2f}"
    return aligned(
        [
            ("perplexity, seen words", seen),
            ("perplexity, all words", f"{result['perplexity_with_oov']:.2f}"),
            ("tokens", str(result["tokens"])),
            ("unseen", str(result["oov"])),
        ]
    )


def score(options: Namespace) -> None:
    model = load(options.model)
    text = _text(model, options)
    if not (options.words or options.sentences):
        result = model.evaluate(text)
        emit([json_text(result)] if options.json else perplexity_rows(result))
        return
    columns = model.score_words(text) if options.words else model.score_sentences(text)
    if options.json:
        emit([json_text({name: column.tolist() for name, column in columns.items()})])
    else:
        emit_table(chain([list(columns)], zip(*map(_cells, columns.values()), strict=True)))


def predict(options: Namespace) -> None:
    model = load(options.model)
    best = model.predict(model.vocabulary.split_context(options.context), options.top)
    emit_table((shown(word), f"{probability:.6g}") for word, probability in best)


def generate(options: Namespace) -> None:
    model = load(options.model)
    emit(map(model.vocabulary.join, model.generate(options.count, options.max_length, options.seed)))


def decoded_row(decoded: DecodedWord) -> str:
    return " ".join(
        [shown(decoded.word), *(f"{shown(word)} ({share:.3f})" for word, share in decoded.latent)]
    )


def _decoded_object(decoded: DecodedWord) -> dict[str, Any]:
    return {
        "word": decoded.word,
        "latent": [{"word": word, "probability": share} for word, share in decoded.latent],
    }


def decode(options: Namespace) -> None:
    with claimed(options.output, [options.model, *options.text]) if options.output else nullcontext():
        model = _latent_model(options.model)
        chosen = {name: getattr(options, name) for name in ("top", "burn_in", "samples", "seed", "chain")}
        sentences = model.decode_all(_text(model, options), **chosen)
        if options.json:
            lines = [json_text([list(map(_decoded_object, sentence)) for sentence in sentences])]
        else:
            lines = [line for sentence in sentences if sentence for line in (*map(decoded_row, sentence), "")]
        if options.output in (None, STANDARD_STREAM):
            emit(lines)
        else:
            with replacing(options.output) as file:
                file.writelines(f"{line}\n".encode() for line in lines)


def table(options: Namespace) -> None:
    pairs = _latent_model(options.model).table(options.top, options.word, options.chain)
    emit_table((shown(p.latent), shown(p.observed), f"{p.probability:.4f}", p.tokens) for p in pairs)


def export(options: Namespace) -> None:
    with claimed(options.output, [options.model]):
        load(options.model).export(
            options.output, prune=options.prune, words=options.words, seed=options.seed
        )


def report(options: Namespace) -> None:
    with claimed(options.output, [options.model]):
        load(options.model).report(options.output)
