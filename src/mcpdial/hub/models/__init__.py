"""Tool definitions, calls and results in each model provider's own form, as plain dicts."""
