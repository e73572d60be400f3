"""Slices of a catalogue, stacked together: their means, flux distributions and luminosity functions."""
