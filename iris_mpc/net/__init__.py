"""Links between the three parties, and how they meet."""
