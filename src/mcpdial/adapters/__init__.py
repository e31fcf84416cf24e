"""A client's or a hub's tools in the types of an agent framework. Each module imports its own framework, and no other.

What a model may see and do is decided by `ModelTools`. An adapter only translates.
"""
