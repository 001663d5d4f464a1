"""The library with which programs talk to a cluster."""
