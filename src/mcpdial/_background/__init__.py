"""A server that `mcpdial start` keeps between commands: a gateway in a process of its own, behind a private socket.

Each command that names a server imports `records`, and one that uses a started server also `target`. Keep those light.
"""
