"""The public model classes: the models, joined to their files."""

from pathlib import Path
from typing import Any, Self

from jaxlm.errors import InputError
from jaxlm.files.checkpoint import FileCheckpoint
from jaxlm.files.container import read_container, refusing_damage, write_container
from jaxlm.models import hpylm, lwlm
from jaxlm.models.base import LanguageModel
from jaxlm.models.settings import Training
from jaxlm.text.encoding import Sentences
from jaxlm.text.reading import FilePath


class _WithFiles(LanguageModel):
    _checkpoint: Path | None = None

    def _training(self, options: dict[str, Any]) -> Training:
        """Here `checkpoint` is a path, and `resume=True` goes on from it."""
        path, resume = options.pop("checkpoint", None), options.pop("resume", False)
        if path is None and resume:
            raise InputError("resume needs the path of a checkpoint")
        return Training(**options, checkpoint=None if path is None else FileCheckpoint(path, resume))

    def _fit(self, sentences: Sentences | None, training: Training, further: bool) -> Self:
        super()._fit(sentences, training, further)
        self._checkpoint = (
            training.checkpoint.path.absolute() if isinstance(training.checkpoint, FileCheckpoint) else None
        )
        return self

    def save(self, path: FilePath) -> None:
        """Write the model atomically. Its run's checkpoint is then of no use, and is deleted."""
        facts, arrays = self.to_state()
        write_container(path, {"kind": "lwlm" if isinstance(self, lwlm.LWLM) else "hpylm", **facts}, arrays)
        if self._checkpoint is not None and self._checkpoint.resolve() != Path(path).resolve():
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


def load(path: FilePath) -> HPYLM | LWLM:
    """Open a saved model, memory-mapped."""
    facts, arrays = read_container(path)
    if facts.get("kind") == "checkpoint":
        raise InputError(f"{path} is the checkpoint of an unfinished run: finish it with train --resume")
    kinds: dict[str, type[HPYLM | LWLM]] = {"hpylm": HPYLM, "lwlm": LWLM}
    with refusing_damage(path):
        return kinds[facts["kind"]].from_state(facts, arrays)
