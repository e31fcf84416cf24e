"""Reads the server lists of editors and other hosts. It starts nothing, and never writes to their files."""
