"""A server at a URL."""
