"""Puts a scripted server behind TLS."""

import ssl

from .sockets import Listener, cut


def secure(script, authority, name="127.0.0.1", wants_certificate=False):
    """Serve with a certificate from a trustme CA, and give the new URL."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    if wants_certificate:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED

    def serve(connection, _):
        with context.wrap_socket(connection.dup(), server_side=True) as secured, secured.makefile("rb") as reader:
            script._serve_http(secured, reader)
        cut(connection)

    script.listener.close()
    script.listener = Listener(serve)
    return f"https://127.0.0.1:{script.listener.port}/mcp"
