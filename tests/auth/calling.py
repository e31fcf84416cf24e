from mcpdial import Client, Http


def call(server, auth, tool="echo"):
    """What a new client gets from a server of fakes.py."""
    with Client(Http(server.url, auth=auth, verify=getattr(server, "verify", True))) as client:
        return client.call_tool(tool).text
