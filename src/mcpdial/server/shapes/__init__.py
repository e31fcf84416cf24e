"""From an annotation to its JSON Schema, and to the checks of values that come in and go out."""
