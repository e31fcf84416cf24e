from .hub import setup as setup
