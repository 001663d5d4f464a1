"""Lets `python -m iris_mpc` stand for `iris-mpc`."""

from iris_mpc.cli import main

if __name__ == "__main__":
    main()
