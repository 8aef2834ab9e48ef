"""The file in which an unfinished run keeps its chains."""

import json
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jaxlm.errors import InputError
from jaxlm.files.container import as_json, read_container, refusing_damage, write_container
from jaxlm.files.flat import flatten, unflatten
from jaxlm.text.reading import FilePath
from jaxlm.training.chain import Chain

SECONDS_BETWEEN = 30.0
_WORK_PER_WRITE = 20  # a large checkpoint is written less often, so that it takes at most 5% of the time


class Checkpoint:
    def __init__(self, path: FilePath, fingerprint: dict[str, Any]) -> None:
        """`fingerprint` is all that the run depends on, under the names that a refusal should give."""
        self.path, self._fingerprint = Path(path), json.loads(as_json(fingerprint))
        self._next = time.monotonic() + SECONDS_BETWEEN

    def resumed(self, chains: list[Chain[Any, Any]]) -> list[Chain[Any, Any]]:
        """The chains as they were saved. A run stopped before its first checkpoint starts again."""
        if not self.path.exists():
            return chains
        facts, arrays = read_container(self.path)
        if facts.get("kind") != "checkpoint":
            raise InputError(f"{self.path} is not a checkpoint")
        if changed := [name for name, value in self._fingerprint.items() if facts["run"].get(name) != value]:
            raise InputError(f"cannot resume from {self.path}: these have changed: {', '.join(changed)}")
        with refusing_damage(self.path):
            return [
                chain.asleep(unflatten(type(chain.state()), arrays, str(n))) for n, chain in enumerate(chains)
            ]

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, chains: list[Chain[Any, Any]]) -> None:
        began = time.monotonic()
        with ExitStack() as held:
            for chain in chains:
                held.enter_context(chain.lock)
            arrays = flatten([chain.state() for chain in chains])
            write_container(self.path, {"kind": "checkpoint", "run": self._fingerprint}, arrays)
        ended = time.monotonic()
        self._next = ended + max(SECONDS_BETWEEN, _WORK_PER_WRITE * (ended - began))
