"""A sampler behind the line protocol: jaxlm validate --command "python examples/line_program.py"

In any language the job is the same: read a line, call your own code, and print one line, flushed.
"""

import sys

from validate_own_sampler import OwnSampler


class Server:
    """Each method takes a request's numbers, and returns the answer's fields, or nothing for "ok"."""

    def __init__(self, sampler):
        self.sampler = sampler

    def describe(self):
        sampler, prior = self.sampler, self.sampler.prior
        return [sampler.order, sampler.vocabulary, "prior", *prior.discount, *prior.strength]

    def start(self, seed, *words):
        order = self.sampler.order
        grams = [words[first : first + order] for first in range(0, len(words), order)]
        self.sampler.start([(gram[:-1], gram[-1]) for gram in grams], seed)

    def sweep(self):
        discounts, strengths = self.sampler.sweep()
        return [*discounts, *strengths]

    # The rest are optional.

    def seating(self):
        dishes = self.sampler.seating().items()
        return [field for (context, word), pair in dishes for field in (len(context), *context, word, *pair)]

    def prob(self, *gram):
        return [self.sampler.prob(gram[:-1], gram[-1])]

    def clear(self):
        self.sampler.clear()

    def add(self, *gram):
        self.sampler.add(gram[:-1], gram[-1])


def serve(server):
    for line in sys.stdin:
        request, *numbers = line.split()
        method = getattr(server, request, None)
        fields = method(*map(int, numbers)) if method else ["unsupported"]
        print("ok" if fields is None else " ".join(map(str, fields)), flush=True)


if __name__ == "__main__":
    serve(Server(OwnSampler()))
