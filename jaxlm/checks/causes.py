"""The usual reasons for each kind of discrepancy."""

AGEING = (
    "The hyperparameters' steps change as the chain ages. Do the Beta and Gamma parameters accumulate "
    "across sweeps instead of restarting from the prior?"
)
LOCATION = (
    "The hyperparameters are off centre. Is the auxiliary x drawn for every restaurant with two customers, "
    "even at one table? Is the prior the declared one, with a rate and not a scale? Does a slice move reuse "
    "a stale density?"
)
SPREAD = (
    "The hyperparameters have the wrong spread. Does a slice or Metropolis move compare with a stale "
    "density, left from an earlier point or an earlier seating?"
)
CORRELATION = (
    "Discount and strength are wrongly correlated. If they are updated together, do both use the same draw "
    "of the auxiliary y?"
)
RESPONSE = "The hyperparameters do not follow the corpus as they should. Do they see the present seating?"
ROOT_TABLES = (
    "The root has the wrong number of tables. Does it open one in proportion to the base measure, not its "
    "own predictive probability? Are several customers reseated as a block with no correction?"
)
TABLES = (
    "Restaurants have the wrong number of tables. Are several customers reseated as a block with no "
    "Metropolis–Hastings correction? Is a leaving customer's table picked in proportion to its size?"
)
PREDICTION = "Predictions are off on average. If the cross-check passes, the seating is at fault."
FORMULA = "prob does not compute (c_uw − d·t_uw + (θ + d·t_u) · p_parent) / (θ + c_u) from the present state."
BOOKKEEPING = "Every table must be one customer of the parent. Is the parent told when one opens or closes?"
LATENT = (
    "The latent words have the wrong distribution. Does a proposal that copies other tokens still count "
    "the token itself? Does the acceptance ratio allow for n-grams that share a restaurant?"
)
IMPOSSIBLE = (
    "Look for a division by zero in an empty restaurant, or a move that ignores 0 <= d < 1 and θ > −d."
)
SLOW = "The chain mixes too slowly to judge in this many sweeps. Try the deep run."


# A freezing chain upsets every other quantity, and any fault at all upsets the predictions.
PRECEDENCE = {AGEING: -1, PREDICTION: 1}


def tables(depth: int) -> str:
    return TABLES if depth else ROOT_TABLES
