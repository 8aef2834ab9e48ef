"""A model's words, and how text is cut into them."""

import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash

from jaxlm.errors import InputError
from jaxlm.limits import MAX_WORD_LENGTH
from jaxlm.text.reading import normalised
from jaxlm_reference.records import END, START, UNKNOWN, Array

MARKERS = ("<s>", "</s>", "<unk>")  # the words of START, END and UNKNOWN


def shown(word: str) -> str:
    """A character model's space, wherever words are set apart by white space."""
    return "<space>" if word == " " else word


@dataclass
class Vocabulary:
    words: list[str] = field(default_factory=lambda: list(MARKERS))
    chars: bool = False  # tokens are characters, and a run of white space is one " "
    ngrams: bool = False  # a line is one event, context then word
    declared_size: int | None = None  # how many types the world holds, `</s>` and `<unk>` among them

    def __post_init__(self) -> None:
        self.ids = {word: number for number, word in enumerate(self.words)}

    def __len__(self) -> int:
        return len(self.words)

    def digest(self) -> str:
        return xxhash.xxh3_128_hexdigest("\n".join(self.words).encode())

    def add(self, word: str) -> int:
        if word not in self.ids:
            self.ids[word] = len(self.words)
            self.words.append(word)
        return self.ids[word]

    @property
    def unseen(self) -> int:
        """The id that an unseen word takes: `<unk>`, or one past the vocabulary if it has its own share."""
        return len(self) if self.words_outside else UNKNOWN

    @property
    def words_outside(self) -> int:
        return 0 if self.declared_size is None else self.declared_size - (len(self) - 1)

    def base(self) -> Array:
        """The uniform base measure of each word, and last of one word outside the vocabulary."""
        if self.words_outside < 0:
            raise InputError(
                f"--vocab-size {self.declared_size} is too small:"
                f" the text has {len(self) - 1:,} types, counting </s> and <unk>"
            )
        return (np.arange(len(self) + 1) != START) / (len(self) - 1 + self.words_outside)

    def split(self, line: str) -> list[str]:
        if not self.chars:
            return line.split()
        line = " ".join(normalised(line).split())
        opening = [MARKERS[START]] if line.startswith(MARKERS[START]) else []
        line = line.removeprefix(MARKERS[START])
        closing = [MARKERS[END]] if line.endswith(MARKERS[END]) else []
        return [*opening, *line.removesuffix(MARKERS[END]).strip(), *closing]

    def split_context(self, text: str) -> list[str]:
        """Like `split`, but a character model sees a space at the end."""
        return self.split(text) + [" "] * (self.chars and text[-1:].isspace())

    def join(self, tokens: Iterable[str]) -> str:
        return ("" if self.chars else " ").join(tokens)

    def spelling(self, token: object) -> str:
        """A token as the vocabulary would hold it. Raises InputError if it cannot be one."""
        if not isinstance(token, str):
            raise InputError(f"a word must be a string, not {reprlib.repr(token)}")
        word = normalised(token)
        if len(word) > MAX_WORD_LENGTH:
            raise InputError(f"a word has {len(word):,} characters, and the limit is {MAX_WORD_LENGTH:,}")
        if not word:
            raise InputError("a word is empty")
        if self.chars and len(word) > 1 and word not in MARKERS:
            raise InputError(f"a character model takes single characters, not {reprlib.repr(word)}")
        if self.chars and word.isspace():
            return " "
        if word.split() != [word]:
            raise InputError(f"the word {reprlib.repr(word)} holds white space")
        if any("\ud800" <= character <= "\udfff" for character in ("" if word.isascii() else word)):
            raise InputError(f"the word {ascii(word)[:40]} is not valid Unicode")
        return str(word)

    def id_of(self, token: str) -> int:
        number = self.ids.get(token)
        return self.ids.get(self.spelling(token), self.unseen) if number is None else number

    def context_ids(self, context: Sequence[str]) -> list[int]:
        if isinstance(context, str):
            if not self.chars and context:
                raise InputError(f"a context is a list of words, not a string: pass {context.split()!r}")
            context = self.split_context(context)
        ids = list(map(self.id_of, context))
        if END in ids or START in ids[1:]:
            raise InputError("a context may begin with <s>, and holds no other sentence boundary")
        return ids
