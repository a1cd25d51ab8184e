"""Bytes arrive whole, in bounded memory, however the two ends behave."""

import hashlib
import random
import re
import resource
import socket
import struct
import subprocess
import threading
from pathlib import Path

import pytest
from network_world import SHARED, allow, echo, python
from support import PATIENCE, eventually, needs

pytest_plugins = ["network_world"]
pytestmark = needs("curl", "ip")
ALLOW = allow("example.com", "example.com:7000")


def run(box, code):
    result = box.sh(python(box, code), *ALLOW)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def read_all(peer):
    with peer.makefile("rb") as stream:
        return stream.read()


def test_the_client_closes_its_half_first(box, world):
    world.tcp(SHARED, 7000, lambda peer: peer.sendall(read_all(peer)[::-1]))
    code = """
        import random
        data = random.randbytes(20 << 20)
        client = socket.create_connection(("example.com", 7000))
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        print(read_all(client) == data[::-1])
    """
    assert run(box, code) == "True\n"


def test_the_server_closes_its_half_first_and_gets_the_commands_last_bytes(box, world):
    received = []

    def serve(peer):
        peer.shutdown(socket.SHUT_WR)
        received.append(read_all(peer))

    world.tcp(SHARED, 7000, serve)
    code = """
        client = socket.create_connection(("example.com", 7000))
        assert read_all(client) == b""
        client.sendall(b"x" * (8 << 20))
    """
    run(box, code)
    assert len(eventually(lambda: received)[0]) == 8 << 20


def test_bytes_sent_at_the_last_instant_arrive(box, world):
    received = []
    world.tcp(SHARED, 7000, lambda peer: received.append(read_all(peer)))
    for _ in range(10):
        assert box.sh("echo last >/dev/tcp/example.com/7000", *ALLOW).returncode == 0
    eventually(lambda: len(received) == 10)
    assert set(received) == {b"last\n"}


def test_a_server_that_never_reads_does_not_hold_the_run_open(box, world):
    done = threading.Event()
    world.tcp(SHARED, 7000, lambda _: done.wait(2 * PATIENCE))
    code = """
        import contextlib
        client = socket.create_connection(("example.com", 7000), timeout=1)
        with contextlib.suppress(TimeoutError):
            client.sendall(bytes(100 << 20))
    """
    result = box.sh(python(box, code), *ALLOW)
    done.set()
    assert result.returncode == 0 and "before a server had taken all" in result.stderr


def test_a_reset_is_not_turned_into_a_clean_end(box, world):
    def serve(peer):
        peer.recv(1)
        peer.sendall(b"part")
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()

    world.tcp(SHARED, 7000, serve)
    code = """
        client = socket.create_connection(("example.com", 7000))
        client.sendall(b"?")
        print(client.recv(4))
        try:
            client.recv(1)
        except ConnectionResetError:
            print("reset")
    """
    assert run(box, code) == "b'part'\nreset\n"


def test_a_reset_reaches_a_client_that_only_sends(box, world):
    def serve(peer):
        peer.settimeout(2)
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        with peer:
            while True:
                peer.sendall(bytes(1 << 16))

    world.tcp(SHARED, 7000, serve)
    code = """
        client = socket.create_connection(("example.com", 7000))
        try:
            while True:
                client.sendall(bytes(1 << 16))
        except ConnectionError:
            print("reset")
    """
    assert run(box, code) == "reset\n"


def test_urgent_data_does_not_stall_the_stream(box, world):
    world.tcp(SHARED, 7000, echo)
    code = """
        client = socket.create_connection(("example.com", 7000))
        client.sendall(b"before")
        client.send(b"!", socket.MSG_OOB)
        client.sendall(b"after")
        client.shutdown(socket.SHUT_WR)
        print(read_all(client))
    """
    assert run(box, code) == "b'beforeafter'\n"


@pytest.mark.parametrize("framing", ["", "-H 'Transfer-Encoding: chunked'"])
def test_large_uploads_share_a_kept_connection(box, world, framing):
    world.web()
    data = random.Random(0).randbytes(3 << 20)
    box.write("data", data)
    result = box.sh(
        f"curl -sS {framing} --data-binary @data example.com example.com | sha256sum", *ALLOW
    )
    assert result.stdout.split()[0] == hashlib.sha256((b"<example.com>" + data) * 2).hexdigest()
    assert len(world.connections) == 1


@pytest.mark.parametrize("earlier_requests", [0, 2])
def test_a_websocket_carries_any_bytes(box, world, earlier_requests):
    world.web()
    code = rf"""
        client = socket.create_connection(("example.com", 80))
        client.sendall(b"GET / HTTP/1.1\r\nHost: example.com\r\n\r\n" * {earlier_requests})
        client.sendall(b"GET /socket HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\n\r\n")
        answers = client.makefile("rb")
        while b" 101 " not in (line := answers.readline()):
            print(line)
        answers.readline()
        client.sendall(b"\x81\x00")
        print(answers.read(2))
    """
    printed = run(box, code)
    assert printed.count("200 OK") == earlier_requests and printed.endswith("b'\\x81\\x00'\n")


def test_a_thousand_stalled_connections_take_little_memory(box, world):
    count, size = 1000, 256 << 10
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * count), hard))
    world.tcp(SHARED, 7000, lambda peer: peer.sendall(peer.recv(4) * (size // 4)))
    code = f"""
        clients = [socket.create_connection(("example.com", 7000)) for _ in range({count})]
        for number, client in enumerate(clients):
            client.sendall(b"%04d" % number)
        for client in clients:
            client.recv(1, socket.MSG_PEEK)
        print("all open", flush=True)
        input()
        answers = enumerate(map(read_all, clients))
        print(all(answer == b"%04d" % number * {size // 4} for number, answer in answers))
    """
    words = [
        "prlimit",
        "--nofile=1024:4096",
        *box.argv("-p", "dev", *ALLOW, "-c", python(box, code)),
    ]
    launcher = box.start_bare(words, stdin=subprocess.PIPE)
    assert launcher.stdout.readline() == "all open\n"
    assert peak_kibibytes(launcher) < 48 << 10
    assert launcher.communicate("\n", timeout=PATIENCE) == ("True\n", "")


def test_connections_wait_their_turn_under_a_low_descriptor_limit(box, world):
    world.tcp(SHARED, 7000, echo)
    code = """
        clients = [socket.create_connection(("example.com", 7000)) for _ in range(150)]
        for client in clients:
            client.sendall(b"x")
            client.shutdown(socket.SHUT_WR)
        print(b"".join(map(read_all, clients)).count(b"x"))
    """
    result = box.bare(["prlimit", "--nofile=200", *box.argv(*ALLOW, "-c", python(box, code))])
    assert (result.stdout, result.stderr) == ("150\n", "")


def test_a_slow_reader_holds_the_sender_back(box, world):
    stalled = threading.Event()

    def flood(peer):
        peer.settimeout(1)
        try:
            for _ in range(1024):
                peer.sendall(bytes(1 << 20))
        except TimeoutError:
            stalled.set()

    world.tcp(SHARED, 7000, flood)
    line = "exec 3</dev/tcp/example.com/7000; read"
    launcher = box.start("-p", "dev", *ALLOW, "-c", line, stdin=subprocess.PIPE)
    assert stalled.wait(PATIENCE)
    assert peak_kibibytes(launcher) < 32 << 10


def peak_kibibytes(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
