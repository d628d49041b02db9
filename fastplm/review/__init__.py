"""`fastplm review`: the front end behind a local server."""

from .server import serve

__all__ = ["serve"]
