"""Running chains: their state, their schedule, executors and checkpoints. It knows no kind of model."""
