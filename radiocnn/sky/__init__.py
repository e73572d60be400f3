"""The nouns and their files: maps, beams, catalogues, flux bins and counts."""
