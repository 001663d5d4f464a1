"""The chain of batches: adding to it, and agreeing on it after a fault."""
