"""Templates in the clear: their format, the match rule and synthetic people."""
