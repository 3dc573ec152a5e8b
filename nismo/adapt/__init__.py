"""Adapt q0 to the posterior, freeze it, and sample once."""
