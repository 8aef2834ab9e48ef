"""The manual's examples, and those in examples/, run."""

import re
import runpy
import shlex
from pathlib import Path
from random import Random

import numpy as np
import pytest

from jaxlm import Franchise
from jaxlm.cli.parser import build_parser
from monte_carlo import assert_frequencies

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, cli):
    """`sh` and `python` blocks run in order. `console` blocks need corpora, so they are only parsed."""
    namespace = {}
    for language, block in blocks(page):
        if language == "python":
            exec(block, namespace)
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "jaxlm"
            cli(*arguments)
        for line in re.findall(r"^\$ jaxlm (.*)", block, re.MULTILINE) if language == "console" else ():
            build_parser().parse_args(shlex.split(line, comments=True))
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


def run_example(name, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", [name])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_custom_prior_example(monkeypatch, capsys):
    """A few hyperparameters are settled by so much text, so the two priors predict alike."""
    printed = run_example("custom_prior.py", monkeypatch, capsys)
    default, rising = map(float, re.findall(r"perplexity (\S+)", printed))
    assert 20 < default < 500 and rising == pytest.approx(default, rel=0.05)


def test_the_character_base_example_prefers_likely_spellings(monkeypatch, capsys):
    seen, likely, unlikely = map(
        float, re.findall(r"= (\S+)", run_example("character_base.py", monkeypatch, capsys))
    )
    assert seen > likely > 1000 * unlikely > 0


def test_the_character_base_example_samples_exactly():
    """With letters in one restaurant, a spelling drawn twice has a closed form."""
    example = runpy.run_path(str(ROOT / "examples/character_base.py"))
    spelling = example["Spelling"]()
    spelling.letters.set_hyperparameters([0, 0, 0], [27, 1e30, 1e30])
    words, rng, tables = Franchise([0.0], [3000.0], spelling, seed=1), Random(0), []
    for _ in range(2):
        words.add("aa")
    for _ in range(4000):
        example["reseat"](words, spelling, "aa", [], rng)
        tables.append(len(words.tables("aa")) - 1)
    odds = 3000 * (3 * 4 * 2) / (30 * 31 * 32)  # of a second table, whose letters follow a, a and $
    assert_frequencies(tables, np.array([1, odds]) / (1 + odds))
