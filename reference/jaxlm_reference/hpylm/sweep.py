"""Teh's Gibbs sampler for seating arrangements: take each customer out, and seat it again.

With one customer removed, its conditional given all the others is that of a new arrival, because customers
are exchangeable. So RemoveCustomer and then AddCustomer is an exact Gibbs step.
"""

from jaxlm_reference.records import Array
from jaxlm_reference.seating import Seating, add_customer, remove_customer
from jaxlm_reference.support.jit import kernel
from jaxlm_reference.support.visit_plan import Visits, prefetch_visits


@kernel
def seat(seating: Seating, customers: Array) -> None:
    """A first seating: add `customers[dish]` customers at every dish."""
    for dish in range(len(customers)):
        for _ in range(customers[dish]):
            add_customer(seating, dish)


@kernel
def gibbs_sweep(seating: Seating, visits: Visits) -> None:
    """One step for each visit. A seating does not say which token sits where, so any one will do."""
    for visit, dish in enumerate(visits.dish):
        prefetch_visits(seating, visits, visit)
        for _ in range(visits.customers[visit]):
            remove_customer(seating, dish)
            add_customer(seating, dish)
