"""The arithmetic that one party does alone, on a CPU or a GPU."""
