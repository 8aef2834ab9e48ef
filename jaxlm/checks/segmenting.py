"""Our segmenter's long chains on tiny texts, against their exact posteriors."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxlm.checks import causes, observing
from jaxlm.checks.comparison import Quantity, weighted_truth
from jaxlm.checks.exact import DepthPrior, ExactPosterior, Nodes, by_depth
from jaxlm.checks.general import Enumeration, along, exact_test
from jaxlm.checks.report import Result
from jaxlm.checks.sequential import Effort, worst_of
from jaxlm.maths.samplers import Prior
from jaxlm.models.npylm.chain import NpylmSettings, npylm_chains
from jaxlm.text.corpus import read_corpus
from jaxlm.training.options import Schedule, Training
from jaxlm_reference import npylm
from jaxlm_reference.records import Array


class Case(NamedTuple):
    lines: tuple[str, ...]
    settings: NpylmSettings = NpylmSettings()
    window: int = npylm.WINDOW


# One line each: lines that agree on their words hold a chain in rare modes, which a short run would miss.
CASES = (
    Case(("abab",)),  # a word comes twice in a sentence, and words share letters
    Case(("aaaa a",), NpylmSettings(longest=2), window=2),  # a known cut, the longest word, and windows
)


class Segmentation(NamedTuple):
    lines: tuple[tuple[str, ...], ...]
    root_tables: int  # of the words
    bigram_tables: int


def _cuttings(line: str, longest: int) -> Iterator[tuple[str, ...]]:
    if not (line := line.lstrip()):
        yield ()
    for size in range(1, min(longest, len(line.partition(" ")[0])) + 1):
        yield from ((line[:size], *rest) for rest in _cuttings(line[size:], longest))


def enumerate_segmentations(
    case: Case, priors: Sequence[DepthPrior]
) -> tuple[dict[Segmentation, float], list[Nodes]]:
    """The posterior, with the letters' seats summed out, and that of each depth's hyperparameters.

    `priors` are those of the words' two depths, and then the letters'.
    """
    alphabet, (longest, order) = (
        ["", *sorted(set("".join(case.lines)) - {" "})],
        (case.settings.longest, len(priors) - 2),
    )
    base = np.full(len(alphabet), 1 / (len(alphabet) + 1))  # <unk> is a letter too

    @cache
    def spelt(drawn: tuple[str, ...]) -> ExactPosterior:
        words = [(0, *map(alphabet.index, word), 0)[: longest + 1] for word in drawn]
        events = [
            (word[max(at - order + 1, 0) : at], word[at]) for word in words for at in range(1, len(word))
        ]
        return ExactPosterior(events, order, base, list(priors[2:]))

    states, logs, weights = [], [], []
    for lines in itertools.product(*(_cuttings(line, longest) for line in case.lines)):
        lexicon = sorted({"", *itertools.chain(*lines)})
        events = [
            ((u,), w) for line in lines for u, w in itertools.pairwise(map(lexicon.index, ("", *line, "")))
        ]
        words = ExactPosterior(events, 2, np.ones(len(lexicon)), list(priors[:2]))
        root, bigrams = (words.seatings.tables[:, words.seatings.columns(depth)] for depth in range(2))
        letters = [spelt(tuple(np.repeat(lexicon, tables).tolist())) for tables in root]
        joint = words.log_evidence + np.log(words.weights) + [each.log_evidence for each in letters]
        words.weights = softmax(joint)
        states += [
            Segmentation(lines, *tables)
            for tables in zip(root.sum(1).tolist(), bigrams.sum(1).tolist(), strict=True)
        ]
        logs += joint.tolist()
        of_words = [words.hyperparameters(depth) for depth in range(2)]
        weights += [[*of_words, *map(each.hyperparameters, range(order))] for each in letters]
    chances, posterior = np.exp(logs - logsumexp(logs)), defaultdict[Segmentation, float](float)
    for state, chance in zip(states, chances.tolist(), strict=True):
        posterior[state] += chance
    nodes = [
        depth[0]._replace(weight=chances @ [each.weight for each in depth])
        for depth in zip(*weights, strict=True)
    ]
    return posterior, nodes


class OurNPYLM:
    """Each sweep is one step of the very chain that `fit` runs."""

    name, burn_in = "NPYLM", 30

    def __init__(self, case: Case, seed: int) -> None:
        corpus = read_corpus(list(map(list, case.lines)), case.settings.empty_vocabulary())
        schedule = Schedule(sweeps=10**9, burn_in=self.burn_in, samples=1, chains=1, seed=seed)
        self._lines = [line.replace(" ", "") for line in case.lines]
        (self.chain,) = npylm_chains(
            npylm.text_of(corpus.lines)[0], corpus.vocabulary, case.settings, Training(), schedule
        )
        self.chain.problem = self.chain.problem._replace(window=case.window)

    def segmentation(self) -> Segmentation:
        words, _, text = self.chain.segmented
        cuts = iter(text.cuts.tolist())
        lines = ("".join(" " * bool(next(cuts)) + letter for letter in line) for line in self._lines)
        return Segmentation(tuple(tuple(line.split()) for line in lines), *(row[2] for row in words.sizes()))


def segmentation_quantities(posterior: Enumeration[Segmentation]) -> Iterator[Quantity]:
    """Each has a value for every state."""
    yield from posterior.quantities(causes.SEGMENTS)
    words = [list(itertools.chain(*state.lines)) for state in posterior.states]
    for name, values in (
        ("the words", list(map(len, words))),
        ("the distinct words", [len(set(each)) for each in words]),
        ("the root's tables", [state.root_tables for state in posterior.states]),
        ("the bigrams' tables", [state.bigram_tables for state in posterior.states]),
    ):
        yield Quantity(name, causes.SEGMENTS, np.array(values, float))


def check_segmenter(effort: Effort, burn_in: int = OurNPYLM.burn_in) -> Result:
    effort = effort._replace(corpora=len(CASES))
    return worst_of(_check_case(case, effort, burn_in) for case in CASES)


def _check_case(case: Case, effort: Effort, burn_in: int) -> Result:
    priors = by_depth(Prior(), 2 + case.settings.letter_order)
    chances, nodes = enumerate_segmentations(case, priors)
    posterior, watch = Enumeration(chances), observing.HyperparameterWatch(priors, nodes)
    watched, sampler = list(segmentation_quantities(posterior)), OurNPYLM(case, effort.new_seed())

    def step() -> list[float]:
        sampler.chain.step()
        values = np.hstack([sampler.chain.hyper.values, sampler.chain.letters.values])
        return [*values.ravel(), posterior.number(sampler.segmentation())]

    def quantities(rows: Array) -> list[Quantity]:
        return [*watch.quantities(rows), *along(watched, rows[:, -1])]

    for _ in range(burn_in):
        step()
    return exact_test(
        effort, step, quantities, weighted_truth(watched, posterior.chances) | watch.truth(nodes)
    )
