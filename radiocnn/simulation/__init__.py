"""Surveys, the skies that they see, and the maps that they make."""
