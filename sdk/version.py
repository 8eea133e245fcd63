"""The product's version. Our own modules take it from here, since the package's root leads to every other."""

__version__ = "0.1.0"
