"""Verifiers, which turn a bearer token into a user. HTTP and JWT libraries are loaded only when one is made."""
