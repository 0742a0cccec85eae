"""The schema of a run, and reading and writing it."""

from rlcore.config.files import RECIPES, load_config, parse_toml, to_data, to_toml
from rlcore.config.schema import RunConfig
from rlcore.config.validate import validate

__all__ = ["RECIPES", "RunConfig", "load_config", "parse_toml", "to_data", "to_toml", "validate"]
