"""The records that cross between the sampler and the JAX layer.

A *group* is a set of restaurants that share a discount and a strength: one depth by default, or a single
restaurant under a per-context prior.
"""

from typing import Any, NamedTuple

from numpy.typing import NDArray

Array = NDArray[Any]

# Every vocabulary starts with these three words.
START, END, UNKNOWN = 0, 1, 2


class Histogram(NamedTuple):
    """Sparse counts of counts, sorted by group and then value. Each field is (bins,) int64."""

    group: Array
    value: Array  # at least 1
    weight: Array  # how many restaurants or tables of the group have this value


class Statistics(NamedTuple):
    """All that the likelihood of discount and strength needs to know of a seating."""

    customers: Histogram  # restaurants by their number of customers
    tables: Histogram  # restaurants by their number of tables
    sizes: Histogram  # tables by their number of customers


class Hyperparameters(NamedTuple):
    """Each field is (groups,) float64, with 0 <= discount < 1 and strength > -discount."""

    discount: Array
    strength: Array


class PathCounts(NamedTuple):
    """The counts that a batch of queries p(word | context) meets, root first.

    A restaurant or dish that does not exist, or that is deeper than the context is long, has zero counts.
    """

    dish_customers: Array  # (samples, queries, order) c_uw
    dish_tables: Array  # (samples, queries, order) t_uw
    customers: Array  # (samples, queries, order) c_u.
    tables: Array  # (samples, queries, order) t_u.
    group: Array  # (queries, order) which discount and strength each restaurant uses
    base: Array  # (queries,) the word's base mass
