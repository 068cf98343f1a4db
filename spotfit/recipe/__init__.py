"""The recipe: what to train, on which data, and where."""

from spotfit.recipe.loader import load_recipe
from spotfit.recipe.schema import Recipe

__all__ = ["Recipe", "load_recipe"]
