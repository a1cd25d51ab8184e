"""A small internet with no route out: a network namespace, a DNS server and some servers.

The addresses are those reserved for documentation. They are local to the namespace without being
on an interface, so the launcher takes them for other machines.

PYTEST_DONT_REWRITE
"""

import contextlib
import ctypes
import http.server
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import tempfile
import textwrap
import threading
from functools import partial
from pathlib import Path

import pytest
from support import IS_ROOT

SHARED = "203.0.113.10"
OTHER = "203.0.113.20"
SHARED_V6 = "2001:db8::10"

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@pytest.fixture
def world(tmp_path):
    """Moves the test, and all that it starts, to new network and mount namespaces."""
    if not IS_ROOT:
        pytest.skip("only root can move a test to a network namespace and back")
    files = {
        "resolv.conf": "nameserver 127.0.0.1\n",
        "hosts": "127.0.0.1 localhost\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    script = [
        "mount --make-rprivate /",
        "ip link set lo up",
        "ip route add local 203.0.113.0/24 dev lo",
        "ip route add local 2001:db8::/64 dev lo",
        # A name cache would ask the machine's real resolver.
        "[ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd",
    ]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o644)
        script.append(f"mount --bind {name} /etc/{name}")
    cwd = Path.cwd()
    with open("/proc/thread-self/ns/net") as net, open("/proc/thread-self/ns/mnt") as mounts:
        checked(libc.unshare(CLONE_NEWNET | CLONE_NEWNS))
        try:
            subprocess.run(["sh", "-ec", "\n".join(script)], cwd=tmp_path, check=True)
            with contextlib.closing(World()) as made:
                yield made
        finally:
            checked(libc.unshare(CLONE_FS))
            checked(libc.setns(mounts.fileno(), CLONE_NEWNS))
            checked(libc.setns(net.fileno(), CLONE_NEWNET))
            os.chdir(cwd)


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 4096

    def __init__(self, address, handler):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler, bind_and_activate=False)
        self.socket.setsockopt(socket.IPPROTO_IP, 15, 1)  # IP_FREEBIND
        self.server_bind()
        self.server_activate()

    def handle_error(self, request, client_address):
        """Tests cut connections off on purpose."""


class World:
    def __init__(self):
        # Any name that is not here has the shared address.
        self.zone = {}
        self.queries = []
        self.connections = []
        self.requests = []
        self.servers = []
        self.udp("127.0.0.1", 53, self.answer)

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def start(self, server):
        self.servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def udp(self, address, port, answer):
        def handle(request, client, _):
            request[1].sendto(answer(request[0]), client)

        self.start(socketserver.UDPServer((address, port), handle))

    def tcp(self, address, port, serve):
        def handle(connection, *_):
            self.connections.append(connection.getsockname()[:2])
            serve(connection)

        self.start(Server((address, port), handle))

    def web(self, address=SHARED, port=80, *, folder=None, authority=None):
        """Serves a folder, or else answers each request with its host and body."""
        handler = partial(Files, directory=folder) if folder else Mirror

        def serve(connection):
            if authority:
                connection = authority.context.wrap_socket(connection, server_side=True)
            with connection:
                handler(connection, ("", 0), self)

        self.tcp(address, port, serve)

    def answer(self, query):
        end = query.index(0, 12)
        labels, rest = [], query[12:end]
        while rest:
            labels.append(rest[1 : 1 + rest[0]].decode())
            rest = rest[1 + rest[0] :]
        name, kind = ".".join(labels), query[end + 2]
        self.queries.append(name)
        addresses = self.zone.get(name, [SHARED])
        family = socket.AF_INET6 if kind == 28 else socket.AF_INET
        wanted = [one for one in addresses if (":" in one) == (kind == 28)]
        packed = [socket.inet_pton(family, one) for one in wanted]
        records = [struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(one)) + one for one in packed]
        header = struct.pack("!5H", 0x8180 if addresses else 0x8183, 1, len(records), 0, 0)
        return query[:2] + header + query[12 : end + 5] + b"".join(records)


class Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


class Mirror(Files):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline().split(b";")[0], 16):
                body += self.rfile.read(size + 2)[:-2]
            while self.rfile.readline().strip():
                pass
        self.server.requests.append((self.headers["Host"], self.path))
        if self.path == "/socket":
            self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\n\r\n")
            self.close_connection = True
            return echo(self.connection)
        reply = f"<{self.headers['Host']}>".encode() + body
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(reply), reply))

    do_POST = do_GET


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


class Authority:
    """A certificate authority, and a server certificate that it has signed."""

    def __init__(self, folder):
        folder.chmod(0o755)
        self.certificate, self.key = folder / "ca.pem", folder / "ca.key"
        names = f"DNS:example.com,DNS:example.net,DNS:*.example.org,IP:{SHARED}"
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        script = f"""
            {new} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
            {new} -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
                -addext 'subjectAltName={names}' -addext basicConstraints=CA:FALSE
        """
        subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "server.pem", folder / "server.key")


@pytest.fixture(scope="session")
def authority(shared):
    return Authority(Path(tempfile.mkdtemp(dir=shared)))


def allow(*entries):
    return [word for entry in entries for word in ("--allow-host", entry)]


def python(box, code):
    """A line that runs `code`, with `socket` imported and `read_all` defined."""
    start = "import socket\nread_all = lambda peer: peer.makefile('rb').read()\n"
    return f"python3 {box.write('client.py', start + textwrap.dedent(code)).name}"


def refused(summary):
    assert all(denial["kind"] == "network" for denial in summary["denials"])
    return [denial["subject"] for denial in summary["denials"]]
