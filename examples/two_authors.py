"""Do two authors differ in their discount? The larger it is, the more often a context meets a new word.

    python examples/two_authors.py [TEXT TEXT]

Each text has a sentence on a line. With none, Python's reference manual is compared with its source code.
"""

import argparse
import inspect
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import jaxlm

ORDER, CHAINS = 2, 2
Text = list[list[str]]


def model(texts: list[Text], vocabulary: set[str]) -> None:
    with numpyro.plate("depth", ORDER):
        centre = numpyro.sample("centre", dist.Normal(0, 1.5))
        gap = numpyro.sample("gap", dist.Normal(0, 0.5))  # between the authors' log odds
        with numpyro.plate("author", 2):
            strength = numpyro.sample("strength", dist.LogNormal(1, 2))
    for author, (name, side) in enumerate((("first", 0.5), ("second", -0.5))):
        discount = numpyro.deterministic(f"{name}_discount", jax.nn.sigmoid(centre + side * gap))
        jaxlm.observe_text(name, texts[author], discount, strength[author], vocabulary=vocabulary)


def read(paths: list[str]) -> list[Text]:
    """Cut to about the same length, because a discount fitted to real text changes with its length."""
    raw = [Path(path).read_text(encoding="utf-8") for path in paths]
    texts = [
        [re.findall(r"\w+|\S", line.lower()) for line in dict.fromkeys(text.splitlines()) if line.strip()]
        for text in raw or ["\n".join(topics.values()), inspect.getsource(argparse)]
    ]
    ends = [np.cumsum([len(sentence) for sentence in text]) for text in texts]
    shortest = min(end[-1] for end in ends)
    return [text[: np.searchsorted(end, shortest) + 1] for text, end in zip(texts, ends, strict=True)]


def main() -> None:
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    numpyro.set_host_device_count(CHAINS)
    texts = read(sys.argv[1:])
    vocabulary = {word for text in texts for sentence in text for word in sentence}
    mcmc = MCMC(jaxlm.SeatingGibbs(NUTS(model)), num_warmup=300, num_samples=500, num_chains=CHAINS)
    mcmc.run(jax.random.key(0), texts, vocabulary)
    mcmc.print_summary()
    first, second = (np.array(mcmc.get_samples()[f"{name}_discount"]).T for name in ("first", "second"))
    for depth in range(ORDER):
        low, high = np.quantile(first[depth] - second[depth], [0.025, 0.975])
        print(
            f"depth {depth}: discounts {first[depth].mean():.3f} and {second[depth].mean():.3f},"
            f" 95% interval of the difference {low:+.3f} to {high:+.3f}:"
            f" {'no clear difference' if low < 0 < high else 'they differ'}"
        )


if __name__ == "__main__":
    main()
