"""A real child process whose pipes lead back into the test, so that the test can play the server."""

import os
import socket
import sys
import threading

connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
connection.sendall(b"%d\n" % os.getpid())


def forward_input():
    try:
        while chunk := os.read(0, 65536):
            connection.sendall(chunk)
    finally:
        os._exit(0)


threading.Thread(target=forward_input).start()
try:
    while chunk := connection.recv(65536):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
finally:
    os.write(2, b"the relay was cut\n")
    os._exit(3)
