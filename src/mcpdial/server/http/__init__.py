"""Streamable HTTP as an ASGI application, with both eras on one endpoint. A stdio server loads none of it."""
