"""The stored people, as the three parties read, check and repair them together."""
