from .apply import apply_recipes as apply_recipes
from .config import RecipeConfig as RecipeConfig
from .serving import prepare as prepare
from .smooth_run import smoothed_scores as smoothed_scores
