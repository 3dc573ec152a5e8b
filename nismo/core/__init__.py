"""Errors, arrays, validation, the file format, candidates and progress."""
