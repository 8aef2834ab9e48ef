"""The file in which an unfinished run keeps its chains."""

import json
import time
from pathlib import Path
from typing import Any

from jaxlm.errors import InputError
from jaxlm.files.container import as_json, read_container, write_container
from jaxlm.models.arrays import Arrays
from jaxlm.text.reading import FilePath

SECONDS_BETWEEN = 30.0
_WORK_PER_WRITE = 20  # a large checkpoint is written less often, so that it takes at most 5% of the time


class FileCheckpoint:
    def __init__(self, path: FilePath, resume: bool) -> None:
        self.path = Path(path)
        if self.path.exists() and not resume:
            raise InputError(f"{path} holds an unfinished run: go on with `resume=True`, or delete it")

    def load(self, fingerprint: dict[str, Any]) -> Arrays:
        """The saved chains. A run stopped before its first checkpoint has none, and starts again."""
        self._fingerprint = json.loads(as_json(fingerprint))
        self._next = time.monotonic() + SECONDS_BETWEEN
        if not self.path.exists():
            return {}
        facts, arrays = read_container(self.path)
        if facts.get("kind") != "checkpoint":
            raise InputError(f"{self.path} is not a checkpoint")
        if changed := [name for name, value in self._fingerprint.items() if facts["run"].get(name) != value]:
            raise InputError(f"cannot resume from {self.path}: these have changed: {', '.join(changed)}")
        return arrays

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def save(self, arrays: Arrays) -> None:
        began = time.monotonic()
        write_container(self.path, {"kind": "checkpoint", "run": self._fingerprint}, arrays)
        ended = time.monotonic()
        self._next = ended + max(SECONDS_BETWEEN, _WORK_PER_WRITE * (ended - began))
