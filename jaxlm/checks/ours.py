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
from jaxlm.models.arrays import under
from jaxlm.models.chain_latent import LatentChain
from jaxlm.models.chain_plain import PlainChain
from jaxlm.models.latent_training import latent_chains
from jaxlm.models.plain_training import plain_chains
from jaxlm.models.settings import Schedule, Settings, Training
from jaxlm.text.corpus import Corpus
from jaxlm.text.vocabulary import Vocabulary
from jaxlm_reference import events as by_words
from jaxlm_reference.index import ROOT, Trie, used, with_room
from jaxlm_reference.latent.state import latent_words
from jaxlm_reference.ordering import Lines, depths, lines_of
from jaxlm_reference.records import END, START, Array, Hyperparameters
from jaxlm_reference.seating import Seating, empty_seating
from jaxlm_reference.sweep import plan_sweep, tally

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
        self._chain = self._new_chain(events, seed)
        self._names = _names_of(self._chain.problem.trie)
        self._added: list[int] = []  # dishes, since the last `clear`

    def sweep(self) -> Hyperparameters:
        chain = self._chain
        if self._added:
            grams = used(chain.seating.lookup)
            chain.problem = chain.problem._replace(
                visits=plan_sweep(grams, tally(np.array(self._added), len(grams)))
            )
        chain.step()
        return Hyperparameters(chain.seating.discount, chain.seating.strength)

    def seating(self) -> dict[Event, tuple[int, int]]:
        dishes = self._chain.seating.dishes
        served = np.flatnonzero(dishes["customers"])
        counts = zip(dishes["customers"][served].tolist(), dishes["tables"][served].tolist(), strict=True)
        return dict(zip((self._names[node] for node in served.tolist()), counts, strict=True))

    def prob(self, context: Context, word: int) -> float:
        return by_words.prob(*self._arguments(context, word))

    def clear(self) -> None:
        chain, (trie, self._names) = self._chain, self._every_ngram
        hyper, groups = (
            Hyperparameters(chain.seating.discount, chain.seating.strength),
            depths(trie.levels[:-1]),
        )
        chain.seating = empty_seating(trie.lookup, groups, hyper, chain.seating.base, chain.rng, _MOST_ADDED)
        chain.seating = chain.seating._replace(added=np.zeros(len(trie.lookup.grams), np.int32))
        self._added = []

    def add(self, context: Context, word: int) -> None:
        arguments = self._arguments(context, word)
        by_words.add(*arguments)
        self._added.append(by_words.find_dish(*arguments[:-1]))

    def _arguments(self, context: Context, word: int) -> tuple[Seating, Array, int, float]:
        seating, word = self._chain.seating, word + _FIRST_ID
        return seating, np.array(context, np.int32) + _FIRST_ID, word, seating.base[word]

    @cached_property
    def _every_ngram(self) -> tuple[Trie, dict[int, Event]]:
        """An index that stays in the level order which a sweep needs, whatever is added."""
        grams = itertools.product(range(self.vocabulary), repeat=self.order)
        trie = self._new_chain([(gram[:-1], gram[-1]) for gram in grams], 0).problem.trie
        return trie._replace(lookup=with_room(trie.lookup, self.order**2)), _names_of(trie)

    def _new_chain(self, events: Sequence[Event], seed: int) -> PlainChain:
        words = Vocabulary([str(number) for number in range(_FIRST_ID + self.vocabulary)], ngrams=True)
        lines = _lines([[word + _FIRST_ID for word in (*context, last)] for context, last in events])
        settings, training = Settings(self.order, ngrams=True), Training(hyper=self.hyper)
        return plain_chains(
            Corpus(words, lines, []), settings, training, _schedule(self.burn_in, seed), None
        )[0]


def _names_of(trie: Trie) -> dict[int, Event]:
    """Each node's dish, in the checks' words."""
    spelt: list[Context] = [()]
    for prefix, word in used(trie.lookup)[["prefix", "word"]][ROOT + 1 :].tolist():
        spelt.append((*spelt[prefix], word - _FIRST_ID))
    return {node: (gram[:-1], gram[-1]) for node, gram in enumerate(spelt) if node != ROOT}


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
        usual = latent_chains(text, len(model.base), settings, Training(), _schedule(0, seed), None)[0]
        held = Gibbs(1, (model.emission_discount,), (model.emission_strength,))
        problem = usual.problem._replace(emission_base=model.emission_base, emission_sampler=held)
        self._chain = LatentChain(problem, 0, usual.arrays() | under("emission", held.start()))

    def sweep(self) -> Array:
        self._chain.step()
        return latent_words(self._chain.state)[self._chain.state.observed > END]
