"""From-scratch samplers, each with one planted mistake, and the correct ones that they vary."""

import math
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from jaxlm.checks import LatentModel, LatentSampler, Prior

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from validate_own_sampler import OwnSampler


class OtherWorld(OwnSampler):
    """Correct, under another prior and vocabulary."""

    vocabulary, prior = 1000, Prior(discount=(2.0, 3.0), strength=(3.0, 0.5))


class Lazy(OwnSampler):
    """Correct, but most sweeps do nothing, so its draws are highly autocorrelated."""

    moving = 0.2

    def sweep(self):
        return super().sweep() if self.random.random() < self.moving else (self.discount, self.strength)


class Accumulating(OwnSampler):
    """The Beta and Gamma parameters carry over from sweep to sweep."""

    def start(self, events, seed):
        super().start(events, seed)
        self.carried = defaultdict(lambda: np.zeros(4))

    def conditional(self, depth):
        prior = np.array([*self.prior.discount, *self.prior.strength])
        self.carried[depth] += super().conditional(depth) - prior
        return (prior + self.carried[depth]).tolist()


class RootFeedsItself(OwnSampler):
    """The root opens tables in proportion to its own predictive probability."""

    inflation = 1

    def seat(self, context, word):
        self.inflation = 1 if context else self.vocabulary * self.prob((), word)
        super().seat(context, word)
        self.inflation = 1

    def opening(self, context, word):
        return self.inflation * super().opening(context, word)


class SkipsOneTable(OwnSampler):
    """No auxiliary x for a restaurant with one table."""

    def restaurants(self, depth):
        return [context for context in super().restaurants(depth) if self.tables[context] >= 2]


class DrawsYTwice(OwnSampler):
    """One y for the discount and another for the strength, both under the old values."""

    def conditional(self, depth):
        return *super().conditional(depth)[:2], *super().conditional(depth)[2:]


class Slice(OwnSampler):
    """A correct stepping-out slice sampler for the hyperparameters, of a few moves each."""

    def draw_hyperparameters(self, depth):
        restaurants = [(self.customers[context], self.tables[context]) for context in self.restaurants(depth)]
        sizes = [size for size in self.table_sizes(depth) if size > 1]

        def log_density(d, theta):
            if not (0 < d < 1 and theta > 0):
                return -math.inf
            total = -theta + sum(math.lgamma(size - d) - math.lgamma(1 - d) for size in sizes)
            for customers, tables in restaurants:
                total += math.log(math.prod([theta + d * i for i in range(1, tables)]))
                total += math.lgamma(theta + 1) - math.lgamma(theta + customers)
            return total

        theta = self.strength[depth]
        d = self.moves(lambda d: log_density(d, theta), self.discount[depth])
        return d, self.moves(lambda theta: log_density(d, theta), theta)

    def moves(self, log_density, x):
        height = log_density(x)
        for _ in range(3):
            x = self.move(log_density, x, height - self.random.expovariate(1))
            height = self.next_height(log_density, x, height)
        return x

    def next_height(self, log_density, x, height):
        return log_density(x)

    def move(self, log_density, x, level):
        left = x - self.random.random()
        right = left + 1
        while log_density(left) > level:
            left -= 1
        while log_density(right) > level:
            right += 1
        # Under a stale height x can lie outside the slice, and the bracket then shrinks onto it.
        while right - left > 1e-4:
            proposal = self.random.uniform(left, right)
            if log_density(proposal) > level:
                return proposal
            left, right = (proposal, right) if proposal < x else (left, proposal)
        return x


class StaleSlice(Slice):
    """Every move slices under the density of the first point."""

    def next_height(self, log_density, x, height):
        return height


class UncorrectedBlock(OwnSampler):
    """Four customers leave and return together, and the result is always kept."""

    def reseat(self):
        for first in range(0, len(self.events), 4):
            for move in (self.unseat, self.seat):
                for event in self.events[first : first + 4]:
                    move(*event)


class Copying(LatentSampler):
    """A unigram LWLM with no discounts, so no seating. It mostly proposes a like token's latent word."""

    model = LatentModel(
        order=1,
        discount=np.zeros(1),
        strength=np.array([4.0]),
        base=np.array([0, 0.3, 0.2, 0.3, 0.2]),
        emission_discount=0.0,
        emission_strength=1.5,
        emission_base=np.array([0, 0, 0.3, 0.3, 0.4]),
    )
    candidates = (2, 3, 4)

    def start(self, sentences, seed):
        self.random = random.Random(seed)
        self.words = [word for sentence in sentences for word in sentence]
        self.latent = list(self.words)

    def sweep(self):
        for token, old in enumerate(self.latent):
            table = [*self.candidates, *(self.latent[other] for other in self.donors(token))]
            new = self.random.choice(table)
            gain = self.weight(token, new) / self.weight(token, old)
            if self.random.random() < gain * table.count(old) / table.count(new):
                self.latent[token] = new
        return self.latent

    def donors(self, token):
        return [i for i, word in enumerate(self.words) if word == self.words[token] and i != token]

    def weight(self, token, latent):
        model, word = self.model, self.words[token]
        emitted = [self.words[i] for i, h in enumerate(self.latent) if h == latent and i != token]
        emission = emitted.count(word) + model.emission_strength * model.emission_base[word]
        transition = len(emitted) + model.strength[0] * model.base[latent]
        return transition * emission / (len(emitted) + model.emission_strength)


class CopiesItself(Copying):
    """The proposal table still counts the token that is being resampled."""

    def donors(self, token):
        return [*super().donors(token), token]


MISTAKES = [
    Accumulating,
    RootFeedsItself,
    SkipsOneTable,
    DrawsYTwice,
    StaleSlice,
    UncorrectedBlock,
    CopiesItself,
]
