"""Model files, checkpoints, ARPA export and the report."""
