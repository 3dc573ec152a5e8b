"""Nested importance sampling with a fixed q0."""
