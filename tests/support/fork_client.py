"""`fork_client.py SOCKET ARGS` has the server of `forks.py` run the command, and ends as that does."""

import marshal
import os
import socket
import sys

with socket.socket(socket.AF_UNIX) as server:
    server.connect(sys.argv[1])
    socket.send_fds(server, [b"."], [0, 1, 2])
    server.sendall(marshal.dumps((sys.argv[2:], os.getcwd(), dict(os.environ))))  # noqa: PTH109 (for speed)
    status = int(server.recv(16))
if status < 0:
    os.kill(os.getpid(), -status)
os._exit(status)
