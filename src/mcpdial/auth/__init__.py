"""Credentials for `Http(url, auth=...)`. See docs/client/auth.md."""

from ..transports.auth import Auth
from .bearer import Bearer
from .commands import alogin, alogout, login, logout
from .machines import ClientCredentials, EnterpriseManaged, WorkloadIdentity
from .oauth import OAuth
from .stores import FileStore, MemoryStore, Store

__all__ = [
    "Auth",
    "Bearer",
    "ClientCredentials",
    "EnterpriseManaged",
    "FileStore",
    "MemoryStore",
    "OAuth",
    "Store",
    "WorkloadIdentity",
    "alogin",
    "alogout",
    "login",
    "logout",
]
