"""The imperative sampler: Python on NumPy arrays, compiled by Numba. It never imports JAX.

Read it in this order:

    restaurant.py     one Pitman-Yor restaurant: its predictive rule, and the choice of a table
    seating.py        the hierarchy: Teh's WordProbability, AddCustomer and RemoveCustomer
    hpylm/            a chain of seatings; `sweep.py` is the Gibbs sweep
    lwlm/             a chain of latent words; `move.py` is the move, and `slice.py` its proposal
    snapshot/         prediction and generation from kept samples
    caches.py         decaying counts of a document's own n-grams, for adapting to it

`franchise.py` and `events.py` offer the seating to other people's models. `records.py` and `summary.py` hold
what crosses to the JAX layer. `support/` is storage and compilation, and none of it is the method.

"Teh" is Y. W. Teh (2006), A Bayesian Interpretation of Interpolated Kneser-Ney, NUS report TRA2/06.
"""
