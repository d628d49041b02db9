"""Estimate the noise from fixed features, without letting an image's own label vote."""

from .estimator import Estimate, estimate_noise

__all__ = ["Estimate", "estimate_noise"]
