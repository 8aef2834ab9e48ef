"""What lies under `events` and `franchise`: franchises that grow, shrink, and stand on one another."""
