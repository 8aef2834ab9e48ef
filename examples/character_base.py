"""A word model whose base measure is a character HPYLM, so that it can score words it has never seen.

Each table at the word model's root is one draw of a spelling, so it sends its letters to the character model.
Taking several letters out and back is a block move, which needs a Metropolis-Hastings correction.
"""

from itertools import pairwise
from string import ascii_lowercase

from jaxlm import Block, Franchise, Spelling

TEXT = "she walked and he talked and they walked while she talked and he stalked and we balked"


def main() -> None:
    words = Franchise([0.5, 0.5], [1.0, 1.0], Spelling(ascii_lowercase, [0.5] * 3, [1.0] * 3), seed=1)
    events = [(word, [before]) for before, word in pairwise(["<s>", *TEXT.split()])]
    for event in events:
        words.add(*event)
    for _ in range(20):
        for event in events:
            with Block(words) as block:
                words.remove(*event)
                words.add(*event)
                block.accept()
        words.resample_hyperparameters()
    for word in ("walked", "chalked", "qzxjkvp"):
        print(f"p({word} | she) = {words.prob(word, ['she']):.3g}")


if __name__ == "__main__":
    main()
