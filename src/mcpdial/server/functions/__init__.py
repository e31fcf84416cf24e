"""Turns plain typed functions into tools, resources and prompts."""
