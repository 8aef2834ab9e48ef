"""The chains that `fit` runs, set up so that one sweep can be timed."""

from pathlib import Path
from typing import Any

from jaxlm.models.chain_latent import LatentChain
from jaxlm.models.chain_plain import PlainChain
from jaxlm.models.latent_training import latent_chains
from jaxlm.models.plain_training import plain_chains
from jaxlm.models.settings import Settings, Training
from jaxlm.text.corpus import read_corpus
from jaxlm.text.vocabulary import Vocabulary

_ENDLESS = 10**6


def plain_chain(text: Path, order: int) -> PlainChain:
    training = Training(sweeps=_ENDLESS)
    return plain_chains(
        read_corpus(text, Vocabulary()), Settings(order), training, training.schedule(1, 1), None
    )[0]


def latent_chain(text: Any, move: str, spare_words: int = 0) -> LatentChain:
    """Of order 3 with alpha 0.01. `spare_words` are latent words that the text does not hold."""
    corpus, training = read_corpus(text, Vocabulary()), Training(sweeps=_ENDLESS, move=move)
    words, settings = len(corpus.vocabulary) + spare_words, Settings(3, alpha=0.01)
    return latent_chains(corpus.lines, words, settings, training, training.schedule(1, 1), None)[0]
