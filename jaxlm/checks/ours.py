"""Our own samplers behind the protocol. Each sweep is one step of the very chain that `fit` runs."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from jaxlm.checks.exact import Context, Event
from jaxlm.checks.protocol import LatentModel, LatentSampler, Sampler
from jaxlm.checks.report import Report
from jaxlm.checks.suite import validate
from jaxlm.maths.generative import uniform_base
from jaxlm.maths.gibbs import Gibbs
from jaxlm.models.hpylm.chain import HpylmChain, hpylm_chains
from jaxlm.models.lwlm.chain import LwlmChain, lwlm_chains
from jaxlm.models.settings import Settings
from jaxlm.text.vocabulary import Vocabulary
from jaxlm.training.options import Schedule, Training
from jaxlm_reference import events as by_words
from jaxlm_reference import hpylm
from jaxlm_reference.lwlm import latent_words
from jaxlm_reference.records import END, START, Array, Hyperparameters, Lines, lines_of
from jaxlm_reference.summary import every_dish

_ENDLESS = 10**9  # sweeps: the checks decide when a chain stops
_MOST_ADDED = 100  # events between one `clear` and the next
_FIRST_ID = START + 1  # the checks' word 0; every later id has base mass


def validate_ours(*, deep: bool = False, seed: int = 0) -> list[Report]:
    """Check the HPYLM under each hyperparameter method, and the LWLM."""
    return [
        validate(sampler, deep=deep, seed=seed)
        for sampler in (OurHPYLM("gibbs"), OurHPYLM("nuts"), OurLWLM())
    ]


def _lines(lines: Sequence[Sequence[int]]) -> Lines:
    return lines_of(np.concatenate(lines), np.array([len(line) for line in lines]))


def _schedule(burn_in: int, seed: int) -> Schedule:
    return Schedule(sweeps=_ENDLESS, burn_in=burn_in, samples=1, chains=1, seed=seed)


class OurHPYLM(Sampler):
    """It takes `add` only after `clear`, as the checks call them."""

    vocabulary = 8

    def __init__(self, hyper: str = "gibbs", order: int = 3) -> None:
        self.hyper, self.order = hyper, order

    @property
    def name(self) -> str:
        return f"HPYLM of order {self.order}, with {'NUTS' if self.hyper == 'nuts' else 'Gibbs'}"

    def start(self, events: Sequence[Event], seed: int) -> None:
        self._chain, self._cleared = self._new_chain(events, seed), False

    def sweep(self) -> Hyperparameters:
        chain = self._chain
        if self._cleared:
            added = chain.seating.added[: len(self._every_ngram.customers)]
            chain.problem = chain.problem._replace(text=hpylm.with_customers(self._every_ngram, added))
        chain.step()
        return chain.hyper.values

    def seating(self) -> dict[Event, tuple[int, int]]:
        dishes = every_dish(self._chain.seating).items()
        return {
            (tuple(word - _FIRST_ID for word in gram[:-1]), gram[-1] - _FIRST_ID): counts
            for gram, counts in dishes
        }

    def prob(self, context: Context, word: int) -> float:
        return by_words.prob(*self._arguments(context, word))

    def clear(self) -> None:
        chain, self._cleared = self._chain, True
        empty = hpylm.start(self._every_ngram, chain.hyper.values, chain.rng)
        chain.seating = by_words.reserve(empty, _MOST_ADDED)

    def add(self, context: Context, word: int) -> None:
        by_words.add(*self._arguments(context, word))

    def _arguments(self, context: Context, word: int) -> tuple[hpylm.Seating, Array, int, float]:
        seating, word = self._chain.seating, word + _FIRST_ID
        return seating, np.array(context, np.int32) + _FIRST_ID, word, seating.base[word]

    @cached_property
    def _every_ngram(self) -> hpylm.IndexedText:
        """With no tokens. Whatever is added, its index stays in the level order that a sweep needs."""
        grams = itertools.product(range(self.vocabulary), repeat=self.order)
        text = self._new_chain([(gram[:-1], gram[-1]) for gram in grams], 0).problem.text
        return hpylm.with_customers(text, np.zeros_like(text.customers))

    def _new_chain(self, events: Sequence[Event], seed: int) -> HpylmChain:
        words = Vocabulary([str(number) for number in range(_FIRST_ID + self.vocabulary)], ngrams=True)
        lines = _lines([[word + _FIRST_ID for word in (*context, last)] for context, last in events])
        training, schedule = Training(hyper=self.hyper), _schedule(self.burn_in, seed)
        return hpylm_chains(lines, words, Settings(self.order), training, schedule)[0]


class OurLWLM(LatentSampler):
    """The default move, with every hyperparameter held at a value that lets the latent words wander."""

    def __init__(self, order: int = 3) -> None:
        discount, strength = np.linspace(0.2, 0.5, order), np.linspace(2.0, 0.5, order)
        emission_base = np.array([0, 0, 0.3, 0.3, 0.4])
        self.model = LatentModel(order, discount, strength, uniform_base(5), 0.3, 1.0, emission_base)

    @property
    def name(self) -> str:
        return f"LWLM of order {self.model.order}"

    def start(self, sentences: Sequence[Sequence[int]], seed: int) -> None:
        model, text = self.model, _lines([[START, *sentence, END] for sentence in sentences])
        settings = Settings(model.order, discount=tuple(model.discount), strength=tuple(model.strength))
        usual = lwlm_chains(text, len(model.base), settings, None, Training(), _schedule(0, seed))[0]
        held = Gibbs(1, (model.emission_discount,), (model.emission_strength,))
        problem = usual.problem._replace(emission_base=model.emission_base, emission_sampler=held)
        self._chain = LwlmChain(problem, 0, usual.state()._replace(emission=held.start()))

    def sweep(self) -> Array:
        self._chain.step()
        return latent_words(self._chain.latent)[self._chain.latent.observed > END]
