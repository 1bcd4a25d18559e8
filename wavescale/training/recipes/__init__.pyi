from .config import RecipeConfig as RecipeConfig
