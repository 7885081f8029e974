"""The version of the package, which outputs and model files record."""

__version__ = "0.3.0"
