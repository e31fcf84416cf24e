"""The protocol's formats and vocabulary. Nothing here does I/O."""
