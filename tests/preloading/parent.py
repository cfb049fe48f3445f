"""A process that does the template's imports once, and forks a real template for each host. See `__init__.py`.

Its arguments are a template's. An order is 0 with two descriptors, to fork a template with that socket and stderr, or
else the pid of one to reap. The answer is the new pid, or the exit code.
"""

import gc
import os
import socket
import sys


def become_template(main, channel, stderr):
    os.setsid()
    os.dup2(stderr, 2)
    os.close(stderr)
    sys.argv[1:3] = str(channel), str(os.getppid())
    main()


def serve():
    gc.disable()
    sys.path += sys.argv[3:]
    from hookfold.worker.main import main

    orders = socket.socket(fileno=int(sys.argv[1]))
    while True:
        order, descriptors, _, _ = socket.recv_fds(orders, 16, 2)
        if not order:
            return
        if pid := int(order):
            answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        else:
            answer = os.fork()
            if answer == 0:
                orders.close()
                become_template(main, *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        orders.sendall(b"%d" % answer)


if __name__ == "__main__":
    serve()
