"""A word model whose base measure is a character HPYLM, so that it can score words it has never seen.

Each table at the word model's root is one draw of a spelling, so it sends its letters to the character model.
Taking several letters out and back is a block move, which needs a Metropolis-Hastings correction.
"""

import math
import random
from itertools import pairwise

from jaxlm import Franchise, Uniform

TEXT = "she walked and he talked and they walked while she talked and he stalked and we balked"


class Spelling:
    """A base measure over all strings of lower-case letters."""

    def __init__(self) -> None:
        self.letters = Franchise([0.5] * 3, [1.0] * 3, Uniform(27))
        self.begin, self.commit, self.rollback = (
            self.letters.begin,
            self.letters.commit,
            self.letters.rollback,
        )
        self.correction = 1.0  # sequential over product, of the spellings added over those removed

    @staticmethod
    def events(word: str) -> list[tuple[str, list[str]]]:
        return [(letter, ["^", *word[:at]]) for at, letter in enumerate(f"{word}$")]

    def prob(self, word: str) -> float:
        return math.prod(self.letters.prob(*event) for event in self.events(word))

    def opened(self, word: str) -> None:
        self.correction /= self.prob(word)
        for event in self.events(word):
            self.correction *= self.letters.prob(*event)
            self.letters.add(*event)

    def closed(self, word: str) -> None:
        for event in reversed(self.events(word)):
            self.letters.remove(*event)
            self.correction /= self.letters.prob(*event)
        self.correction *= self.prob(word)


def reseat(words: Franchise, spelling: Spelling, word: str, context: list[str], rng: random.Random) -> None:
    words.begin()
    spelling.correction = 1.0
    words.remove(word, context)
    words.add(word, context)
    if rng.random() < spelling.correction:
        words.commit()
    else:
        words.rollback()


def main() -> None:
    spelling, rng = Spelling(), random.Random(0)
    words = Franchise([0.5, 0.5], [1.0, 1.0], spelling, seed=1)
    events = [(word, [before]) for before, word in pairwise(["<s>", *TEXT.split()])]
    for event in events:
        words.add(*event)
    for _ in range(20):
        for word, context in events:
            reseat(words, spelling, word, context, rng)
    for word in ("walked", "chalked", "qzxjkvp"):
        print(f"p({word} | she) = {words.prob(word, ['she']):.3g}")


if __name__ == "__main__":
    main()
