"""Tools in the form that a model provider takes, and the running of the calls that a model makes."""

from .toolbox import AsyncToolbox, Toolbox

__all__ = ["AsyncToolbox", "Toolbox"]
