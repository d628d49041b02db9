"""What a run is told to do: options, their defaults, and the tables of methods and schedules. It needs no torch."""

from .options import Config

__all__ = ["Config"]
