"""Imports run one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["errors", "machine", "limits", "maths", "text", "models", "checks", "files", "api", "cli"]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_sampler_stands_alone():
    found = {name[0] for path in (ROOT / "reference").rglob("*.py") for name in imports(path)}
    assert "numba" in found and not found & {"jaxlm", "jax", "numpyro"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below(layer):
    paths = [*(ROOT / "jaxlm").glob(f"{layer}.py"), *(ROOT / "jaxlm").glob(f"{layer}/*.py")]
    found = {name[1] for path in paths for name in imports(path) if name[0] == "jaxlm"}
    assert paths and found <= set(LAYERS[: LAYERS.index(layer) + 1])
