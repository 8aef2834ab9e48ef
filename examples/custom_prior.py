"""Fit an HPYLM under a prior of your own, with NUTS.

    python examples/custom_prior.py [TEXT]

The prior says that discounts grow with depth, and that all depths share one strength.
"""

import sys
from pathlib import Path
from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import jaxlm


def rising_discounts(contexts: jaxlm.Contexts) -> tuple[jax.Array, jax.Array]:
    at_root = numpyro.sample("at_root", dist.Normal(0, 1.5))
    rise = numpyro.sample("rise", dist.HalfNormal(1))
    strength = numpyro.sample("shared_strength", dist.LogNormal(0, 1))
    return jax.nn.sigmoid(at_root + rise * jnp.arange(contexts.order)), jnp.asarray(strength)


def main() -> None:
    text = Path(sys.argv[1]).read_text(encoding="utf-8") if len(sys.argv) > 1 else "\n".join(topics.values())
    sentences = [line.split() for line in dict.fromkeys(text.splitlines()) if line.strip()]
    held_out, train = sentences[::10], [words for index, words in enumerate(sentences) if index % 10]
    for name, prior in (("default prior", None), ("rising discounts", rising_discounts)):
        model = jaxlm.HPYLM(order=3).fit(train, sweeps=60, prior=prior)
        print(f"{name}: held-out perplexity {model.perplexity(held_out):.1f}")


if __name__ == "__main__":
    main()
