"""One party: its settings, its API and the batch loop."""
