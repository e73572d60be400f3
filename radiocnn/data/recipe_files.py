"""The files that a recipe was made from, and the recipe as it is stored for others to read."""

import json
from dataclasses import replace
from pathlib import Path

from radiocnn.data.recipe import Recipe
from radiocnn.runtime.naming import Names, file_digest, is_path, texts_in


def files_of(recipe: Recipe) -> list[str]:
    """The recipe's own file or data set, and the tables and maps that it names."""
    return [recipe.name, *_named_files(recipe)]


def shareable(recipe: Recipe, digests: bool = True) -> Recipe:
    """With its files by name. ``digests`` adds theirs to the text; it is for a recipe that was read in this run."""
    recipe = replace(recipe, name=Path(recipe.name).name)
    if not (files := _named_files(recipe)):
        return recipe
    names = Names(files)
    found = {names[file]: file_digest(file) if digests else None for file in files}
    return replace(recipe, text=json.dumps(names.shorten(json.loads(recipe.text)) | {"digests": found}))


def _named_files(recipe: Recipe) -> list[str]:
    keys = json.loads(recipe.text or "{}")
    return [] if "digests" in keys else [text for text in texts_in(keys) if is_path(text) or "/" in text]
