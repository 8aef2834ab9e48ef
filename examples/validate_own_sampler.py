"""An HPYLM sampler written from scratch, and put through jaxlm's checks.

The checks need only `start` and `sweep`. The other public methods let more of them run.
"""

import math
import random
import sys
from collections import defaultdict

from jaxlm.checks import Sampler, validate


class OwnSampler(Sampler):
    """Teh's sampler, under the default priors d ~ Beta(1, 1) and θ ~ Gamma(1, 1)."""

    order, vocabulary = 2, 8

    def start(self, events, seed):
        self.random = random.Random(seed)
        self.discount, self.strength = [0.5] * self.order, [1.0] * self.order
        self.clear()
        for event in events:
            self.add(*event)

    def sweep(self):
        self.reseat()
        for depth in range(self.order):
            self.discount[depth], self.strength[depth] = self.draw_hyperparameters(depth)
        return self.discount, self.strength

    def clear(self):
        self.events = []
        self.sizes = defaultdict(list)  # of the tables of each (context, word)
        self.customers, self.tables = defaultdict(int), defaultdict(int)  # of each context

    def add(self, context, word):
        self.events.append((context, word))
        self.seat(context, word)

    def seating(self):
        return {dish: (sum(sizes), len(sizes)) for dish, sizes in self.sizes.items()}

    def prob(self, context, word):
        if not self.customers[context]:
            return self.parent_prob(context, word)
        sizes, depth = self.sizes[context, word], len(context)
        joining = sum(sizes) - self.discount[depth] * len(sizes)
        return (joining + self.opening(context, word)) / (self.strength[depth] + self.customers[context])

    def parent_prob(self, context, word):
        return self.prob(context[1:], word) if context else 1 / self.vocabulary

    def opening(self, context, word):
        """The weight of a new table."""
        d, theta = self.discount[len(context)], self.strength[len(context)]
        return (theta + d * self.tables[context]) * self.parent_prob(context, word)

    def reseat(self):
        for event in self.events:
            self.unseat(*event)
            self.seat(*event)

    def seat(self, context, word):
        sizes = self.sizes[context, word]
        weights = [size - self.discount[len(context)] for size in sizes]
        table = self.pick([*weights, self.opening(context, word)]) if sizes else 0
        if table == len(sizes):
            sizes.append(0)
            self.tables[context] += 1
            if context:
                self.seat(context[1:], word)
        sizes[table] += 1
        self.customers[context] += 1

    def unseat(self, context, word):
        sizes = self.sizes[context, word]
        table = self.pick(sizes)
        sizes[table] -= 1
        self.customers[context] -= 1
        if not sizes[table]:
            del sizes[table]
            self.tables[context] -= 1
            if context:
                self.unseat(context[1:], word)

    def pick(self, weights):
        target = self.random.random() * sum(weights)
        for index, weight in enumerate(weights):
            target -= weight
            if target < 0:
                return index
        return len(weights) - 1

    def draw_hyperparameters(self, depth):
        a, b, shape, rate = self.conditional(depth)
        return self.random.betavariate(a, b), self.random.gammavariate(shape, 1 / rate)

    def conditional(self, depth):
        """The Beta and Gamma parameters, given fresh auxiliary variables x, y and z."""
        (a, b), (shape, rate) = self.prior.discount, self.prior.strength
        d, theta, uniform = self.discount[depth], self.strength[depth], self.random.random
        for context in self.restaurants(depth):
            rate -= math.log(self.random.betavariate(theta + 1, self.customers[context] - 1))
            y = sum(uniform() < theta / (theta + d * i) for i in range(1, self.tables[context]))
            shape += y
            a += self.tables[context] - 1 - y
        for size in self.table_sizes(depth):
            b += sum(uniform() >= (j - 1) / (j - d) for j in range(1, size))
        return a, b, shape, rate

    def restaurants(self, depth):
        """Those that say anything about the hyperparameters."""
        return [context for context, count in self.customers.items() if len(context) == depth and count >= 2]

    def table_sizes(self, depth):
        return [size for (context, _), sizes in self.sizes.items() if len(context) == depth for size in sizes]


if __name__ == "__main__":
    report = validate(OwnSampler())
    print(report)
    sys.exit(not report.passed)
