"""A sampler in another program, which answers each line on its input with one line on its output."""

from collections.abc import Callable, Sequence
from typing import Self, TypeVar

import numpy as np

from jaxlm.checks.exact import Context, Event
from jaxlm.checks.program import Program
from jaxlm.checks.protocol import Sampler, Unsupported
from jaxlm.errors import InputError
from jaxlm.maths.samplers import Prior
from jaxlm_reference.records import Hyperparameters

_OPTIONAL = ("seating", "prob", "clear", "add")

Answer = TypeVar("Answer")


class CommandSampler(Sampler):
    """Runs `command` inside a `with` block. It is split as a shell would split it, but no shell runs.

    A program that exits, garbles an answer or takes more than `timeout` seconds over one raises `InputError`.
    """

    def __init__(self, command: str, timeout: float = 20.0) -> None:
        self._command, self._timeout = command, timeout
        self._program: Program | None = None
        self._unsupported: set[str] = set()

    def __enter__(self) -> Self:
        self._program = Program(self._command, self._timeout)
        try:
            expected = (
                "ORDER VOCABULARY, then 'prior' or 'shifted' and 4 positive numbers, or 'fixed' and values"
            )
            self.order, self.vocabulary, self.prior = self._ask("describe", (), _description, expected)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._program is not None:
            self._program.close()
        self._program = None

    @property
    def name(self) -> str:
        return self._command

    def start(self, events: Sequence[Event], seed: int) -> None:
        self._tell("start", seed, *(word for context, last in events for word in (*context, last)))

    def sweep(self) -> Hyperparameters:
        expected = f"{self.order} discounts and then {self.order} strengths"
        return self._ask("sweep", (), lambda fields: _hyperparameters(fields, self.order), expected)

    def seating(self) -> dict[Event, tuple[int, int]]:
        expected = "DEPTH CONTEXT... WORD CUSTOMERS TABLES for each dish"
        return self._ask("seating", (), lambda fields: _dishes(fields, self.order), expected)

    def prob(self, context: Context, word: int) -> float:
        return self._ask("prob", (*context, word), lambda fields: float(" ".join(fields)), "one number")

    def clear(self) -> None:
        self._tell("clear")

    def add(self, context: Context, word: int) -> None:
        self._tell("add", *context, word)

    def _tell(self, request: str, *numbers: int) -> None:
        self._ask(request, numbers, [["ok"]].index, "'ok'")

    def _ask(
        self, request: str, numbers: Sequence[int], parse: Callable[[list[str]], Answer], expected: str
    ) -> Answer:
        """`parse` raises ValueError unless the answer is what was `expected`."""
        if self._program is None:
            raise InputError("a CommandSampler works only inside its with block")
        if request in self._unsupported:
            raise Unsupported(request)
        answer = self._program.exchange(" ".join([request, *map(str, numbers)]))
        if answer == "unsupported" and request in _OPTIONAL:
            self._unsupported.add(request)
            raise Unsupported(request)
        try:
            return parse(answer.split())
        except ValueError:
            raise InputError(
                f"the program answered {request!r} with {answer[:60]!r}, not {expected}"
            ) from None


def _description(fields: list[str]) -> tuple[int, int, Prior | Hyperparameters]:
    order, vocabulary, kind, *numbers = fields
    if kind == "fixed":
        return int(order), int(vocabulary), _hyperparameters(numbers, int(order))
    if kind not in ("prior", "shifted"):
        raise ValueError(kind)
    a, b, shape, rate = map(float, numbers)
    return int(order), int(vocabulary), Prior((a, b), (shape, rate), shifted=kind == "shifted")


def _hyperparameters(fields: list[str], order: int) -> Hyperparameters:
    return Hyperparameters(*np.array(fields, float).reshape(2, order))


def _dishes(fields: list[str], order: int) -> dict[Event, tuple[int, int]]:
    numbers, dishes = [int(field) for field in fields], {}
    while numbers:
        depth = numbers[0]
        if not 0 <= depth < order or len(numbers) < depth + 4:
            raise ValueError(depth)
        *context, word, customers, tables = numbers[1 : depth + 4]
        dishes[tuple(context), word] = customers, tables
        del numbers[: depth + 4]
    return dishes
