"""Iris matching on shares: admission, spectra, the screen and the verdict."""
