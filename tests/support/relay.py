"""A real child process whose pipes lead back into the test, so that the test can play the server."""

# It starts thousands of times, and `socket` and `threading` would double the time of that.
import _socket
import _thread
import os
import sys

connection = _socket.socket()
connection.connect(("127.0.0.1", int(sys.argv[1])))
connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
connection.sendall(b"%d\n" % os.getpid())


def forward_input():
    try:
        while chunk := os.read(0, 65536):
            connection.sendall(chunk)
    finally:
        os._exit(0)


_thread.start_new_thread(forward_input, ())
try:
    while chunk := connection.recv(65536):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
finally:
    os.write(2, b"the relay was cut\n")
    os._exit(3)
