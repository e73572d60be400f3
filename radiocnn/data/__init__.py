"""Recipes, tiles, labels and the HDF5 store."""
