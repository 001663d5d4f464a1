"""Three-party building blocks on secret shares."""
