"""Where the weights and configuration files that ship with the package are."""

from pathlib import Path

MODELS = Path(__file__).parent / "models"
CONFIG = Path(__file__).parent / "config"
