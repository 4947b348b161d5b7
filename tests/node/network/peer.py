"""Runs in a pod. It tells each client who heard it and from where, and is a client itself on the test's orders."""

import json
import os
import socket
import sys
import threading

ORDERS_PORT = 9999
held = {}


def spawn(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def identity(sock, peer):
    return json.dumps({"pod": os.environ["POD"], "port": sock.getsockname()[1], "client": peer[0]}).encode()


def talk(connection, peer):
    with connection:
        while connection.recv(64):
            connection.sendall(identity(connection, peer))


def answer_datagrams(sock):
    while True:
        peer = sock.recvfrom(64)[1]
        sock.sendto(identity(sock, peer), peer)


def accept(listener, serve):
    while True:
        spawn(serve, *listener.accept())


def exchange(host, port, udp, seconds, data, hold):
    """With `hold`, the socket stays open for the next order with that name."""
    sock = held.pop(hold, None) or socket.socket(type=socket.SOCK_DGRAM if udp else socket.SOCK_STREAM)
    try:
        sock.settimeout(seconds)
        if not sock.getsockname()[1]:
            sock.connect((host, port))
        sock.sendall(bytes.fromhex(data))
        return {"data": sock.recv(1 << 16).hex()}
    except OSError as error:
        return {"error": type(error).__name__}
    finally:
        if hold:
            held[hold] = sock
        else:
            sock.close()


def obey(connection, peer):
    with connection:
        for line in connection.makefile():
            connection.sendall(json.dumps(exchange(**json.loads(line))).encode() + b"\n")


if __name__ == "__main__":
    for port in map(int, sys.argv[1:]):
        spawn(accept, socket.create_server(("", port)), talk)
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.bind(("", port))
        spawn(answer_datagrams, datagrams)
    accept(socket.create_server(("127.0.0.1", ORDERS_PORT)), obey)
