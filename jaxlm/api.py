"""The public model classes: the models, joined to their files."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from jaxlm.errors import InputError
from jaxlm.files.checkpoint import FileCheckpoint
from jaxlm.files.container import read_container, refusing_damage, write_container
from jaxlm.files.writing import claimed
from jaxlm.models import hpylm, lwlm
from jaxlm.models.base import LanguageModel
from jaxlm.text.reading import FilePath
from jaxlm.text.sources import Sentences


class _WithFiles(LanguageModel):
    _checkpoint: Path | None = None

    def _fit_with(self, sentences: Sentences | None, options: dict[str, Any], further: bool) -> Self:
        """Here `checkpoint` is a path, and `resume=True` goes on from it."""
        path, resume = options.pop("checkpoint", None), options.pop("resume", False)
        if path is None and resume:
            raise InputError("`resume` needs a checkpoint")
        with nullcontext() if path is None else claimed(path):
            checkpoint = None if path is None else FileCheckpoint(path, resume)
            super()._fit_with(sentences, options | {"checkpoint": checkpoint}, further)
        self._checkpoint = None if path is None else Path(path).absolute()
        return self

    def save(self, path: FilePath) -> None:
        """Write the model atomically. Its run's checkpoint is then of no use, and is deleted."""
        facts, arrays = self.to_state()
        write_container(path, {"kind": "lwlm" if isinstance(self, lwlm.LWLM) else "hpylm", **facts}, arrays)
        if self._checkpoint is not None and self._checkpoint.resolve() != Path(path).resolve():
            with suppress(InputError), claimed(self._checkpoint):  # unless another run has taken it over
                self._checkpoint.unlink(missing_ok=True)
        self._checkpoint = None

    def export(self, path: FilePath, *, prune: float = 0.0, words: int | None = None, seed: int = 0) -> None:
        """Write an ARPA file. A latent model is first approximated from this many generated `words`."""
        from jaxlm.files.arpa import export

        export(self, path, prune, words, seed)

    def report(self, path: FilePath) -> None:
        """Write one self-contained HTML page."""
        from jaxlm.files.report import write_report

        write_report(self, path)


class HPYLM(_WithFiles, hpylm.HPYLM):
    __doc__ = hpylm.HPYLM.__doc__


class LWLM(_WithFiles, lwlm.LWLM):
    __doc__ = lwlm.LWLM.__doc__


def load(path: FilePath, *, mmap: bool = False) -> HPYLM | LWLM:
    """Open a saved model. With `mmap`, processes share its memory, and the file must then stay as it is."""
    facts, arrays = read_container(path, mmap)
    if facts.get("kind") == "checkpoint":
        raise InputError(
            f"{path} is the checkpoint of an unfinished run: finish it by training with `resume=True`"
        )
    kinds: dict[str, type[HPYLM | LWLM]] = {"hpylm": HPYLM, "lwlm": LWLM}
    with refusing_damage(path):
        return kinds[facts["kind"]].from_state(facts, arrays)
