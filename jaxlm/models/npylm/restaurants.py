"""A segmenter's restaurants of words, in a form to read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlm.text.vocabulary import MARKERS, Vocabulary, normal_form
from jaxlm_reference import npylm
from jaxlm_reference.franchise import Franchise
from jaxlm_reference.records import END, START


class WordRestaurants:
    """The franchise knows a word as a tuple of letters, and the empty one as both ends of a line."""

    split = staticmethod(str.split)

    def __init__(self, words: Franchise, vocabulary: Vocabulary) -> None:
        self._words, self.statistics, self.sizes = words, words.statistics, words.sizes
        ids = npylm.ids_of(np.array(npylm.alphabet_of(len(vocabulary)))).tolist()
        self._characters = {letter: vocabulary.words[each] for letter, each in enumerate(ids, 1)}
        self._letters = {character: letter for letter, character in self._characters.items()}

    def _spelt(self, word: Any, empty: int) -> str:
        return "".join(map(self._characters.__getitem__, word)) or MARKERS[empty]

    def counted(self, context: Sequence[str]) -> list[str]:
        return list(context[-1:])

    def tables(self, context: Sequence[str]) -> dict[str, list[int]]:
        letters = [
            ()
            if word == MARKERS[START]
            else tuple(self._letters.get(each, 1) for each in normal_form(word).replace("<unk>", "\0"))
            for word in self.counted(context)
        ]
        return {self._spelt(word, END): sizes for word, sizes in self._words.dishes(letters).items()}

    def contexts(self) -> list[list[str]]:
        return [[], *([self._spelt(word, START)] for word in self._words.dishes())]
