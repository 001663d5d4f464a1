"""The iris-mpc command."""
