"""A file for each method. A method is a function from a `Job` to an `Outcome`."""

from ..config.methods import METHODS, Method, Trait

__all__ = ["METHODS", "Method", "Trait"]
