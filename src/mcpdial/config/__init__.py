"""Reads the servers in any host's configuration file."""

from .approvals import Approvals
from .entries import ConfigEntry
from .files import ConfigFile, read_config
from .search import find_configs
from .setup import ServerSetup
from .variables import ConfigInput

__all__ = ["Approvals", "ConfigEntry", "ConfigFile", "ConfigInput", "ServerSetup", "find_configs", "read_config"]
