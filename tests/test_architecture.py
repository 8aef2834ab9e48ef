"""Imports run one way, and each package keeps to its own work."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import jaxlm
from jaxlm.models import KINDS, model_class
from jaxlm.training.options import Training

ROOT = Path(__file__).parent.parent
SOURCES = sorted((ROOT / "jaxlm").rglob("*.py"))
LAYERS = ["errors", "machine", "limits", "maths", "text", "files", "training", "models", "checks", "cli"]
SAMPLER_MODULES = {
    "errors",
    "records",
    "summary",
    "hpylm",
    "lwlm",
    "snapshot",
    "caches",
    "franchise",
    "events",
}


def nodes(path):
    return ast.walk(ast.parse(path.read_text(encoding="utf-8")))


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_the_sampler_stands_alone():
    found = {name[0] for path in (ROOT / "reference").rglob("*.py") for name in imports(path)}
    assert "numba" in found and not found & {"jaxlm", "jax", "numpyro"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below(layer):
    paths = [*(ROOT / "jaxlm").glob(f"{layer}.py"), *(ROOT / "jaxlm").glob(f"{layer}/**/*.py")]
    found = {name[1] for path in paths for name in imports(path) if name[0] == "jaxlm"}
    assert paths and found <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_jaxlm_uses_only_the_samplers_entry_modules_and_compiles_no_kernel():
    found = [name for path in SOURCES for name in imports(path)]
    modules = {".".join(name[1:-1] or name[1:]) for name in found if name[0] == "jaxlm_reference"}
    assert modules == SAMPLER_MODULES
    assert "numba" not in {name[0] for name in found}


def test_only_the_sampler_edits_a_seating():
    assigned = [
        ast.unparse(node)
        for path in SOURCES
        for node in nodes(path)
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store)
    ]
    assert "self.seating" in assigned and not [target for target in assigned if "seating." in target]
    assert not [path for path in SOURCES if "seating._replace" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_kind_is_its_own_folder(kind):
    name = KINDS[kind].class_name
    assert getattr(jaxlm, name) is model_class(kind) and model_class(kind).kind == kind
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCES)
    assert source.count(f"class {name}(") == 1 and not re.search(rf"isinstance\(.*\b{name}\b", source)


@pytest.mark.parametrize("method", [jaxlm.HPYLM.fit, jaxlm.LWLM.fit_more])
def test_fit_shows_and_describes_its_keywords(method):
    keywords = list(inspect.signature(method).parameters.values())[2:]
    assert {keyword.name: keyword.default for keyword in keywords} == Training._field_defaults
    assert all(f"{keyword.name}: " in jaxlm.HPYLM.fit.__doc__ for keyword in keywords)


@pytest.mark.parametrize("package", [jaxlm, jaxlm.checks])
def test_every_public_name_has_a_docstring(package):
    public = {name: getattr(package, name) for name in package.__all__}
    for owner, cls in [item for item in public.items() if inspect.isclass(item[1])]:
        members = inspect.getmembers(
            cls, lambda member: inspect.isfunction(member) or isinstance(member, property)
        )
        public |= {f"{owner}.{name}": member for name, member in members if not name.startswith("_")}
    assert [
        name for name, each in public.items() if (inspect.getdoc(each) or f"{name}(").startswith(f"{name}(")
    ] == []
