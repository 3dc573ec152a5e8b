from contextlib import suppress

# Once bilby has tried to import pip, setuptools fails to load on Python 3.11, and PyMC needs it.
with suppress(ImportError):
    import setuptools  # noqa: F401
