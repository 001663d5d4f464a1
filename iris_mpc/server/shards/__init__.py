"""The in-memory database, spread over a party's shards, and its checkpoints."""
