"""Takes over a worldcoin/iris-mpc deployment: its database, and its queue of requests. Only the CLI imports this."""
