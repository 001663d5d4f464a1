"""The benchmarks. Each module has `measure(run)`, which yields the rows of one table."""
