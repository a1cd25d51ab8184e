"""What an allow-list costs: at start-up, for each connection, and in bulk."""

import json
import shlex
import statistics
import subprocess
from pathlib import Path

from .harness import TRUE, Bench, medians

ROUNDS = 7
ALLOW = [
    "--allow-host",
    "example.com",
    "--allow-host",
    "example.com:7000",
    "--allow-host",
    "127.0.0.2",
]

# Runs in a network namespace of its own, where example.com is a server on loopback.
PEER = r"""
import json, os, socket, statistics, subprocess, sys, threading, time

BULK, BLOCK = 1 << 30, 1 << 20
REQUEST = b"GET /%b HTTP/1.1\r\nHost: example.com\r\n\r\n"

def send(peer):
    block = bytes(BLOCK)
    for _ in range(BULK // BLOCK):
        peer.sendall(block)

def drain(peer):
    block, total = bytearray(BLOCK), 0
    while count := peer.recv_into(block):
        total += count
    assert total == BULK

def serve(listener):
    while True:
        with listener.accept()[0] as peer:
            request = peer.recv(len(REQUEST % b"d"))
            if request == REQUEST % b"d":
                send(peer)
            elif request == REQUEST % b"u":
                drain(peer)
            else:
                peer.sendall(b"!")

def timed(port, path, finish):
    start = time.perf_counter()
    with socket.create_connection(("example.com", port)) as client:
        client.sendall(REQUEST % path)
        finish(client)
    return time.perf_counter() - start

def upload(client):
    send(client)
    client.shutdown(socket.SHUT_WR)
    client.recv(1)

def connection(port):
    times = [timed(port, b"c", lambda client: client.recv(1)) for _ in range(300)]
    return 1000 * statistics.median(times)

if sys.argv[1:]:
    for port in (80, 7000):
        listener = socket.create_server(("127.0.0.2", port))
        threading.Thread(target=serve, args=[listener], daemon=True).start()
    for line in sys.argv[1:]:
        subprocess.run(line, shell=True, check=True)
else:
    seconds = {"download": timed(80, b"d", drain), "upload": timed(7000, b"u", upload)}
    bulk = {name: BULK / 1e9 / taken for name, taken in seconds.items()}
    print(json.dumps({"raw TCP": connection(7000), "HTTP": connection(80), **bulk}))
"""


def run(bench: Bench) -> None:
    without, with_rules = (
        bench.launcher("--", TRUE),
        bench.launcher("--allow-host", "example.com", "--", TRUE),
    )
    times = medians({"without": without, "with": with_rules}, rounds=500)
    bench.report(
        "start-up with an allow-list, added", times["with"] - times["without"], "ms", at_most=1
    )

    direct, relayed = measure(bench)
    for kind in ("raw TCP", "HTTP"):
        bench.report(f"look-up, connection and reply, {kind}, direct", direct[kind], "ms")
        bench.report("  added by the relay", relayed[kind] - direct[kind], "ms", at_most=0.5)
    for kind in ("download", "upload"):
        bench.report(f"{kind}, direct", direct[kind], "GB/s")
        bench.report("  relayed, of that", relayed[kind] / direct[kind], at_least=0.5)


def measure(bench: Bench) -> list[dict[str, float]]:
    """The medians of direct runs and of confined ones, taken in turns."""
    Path("peer.py").write_text(PEER)
    Path("hosts").write_text("127.0.0.2 example.com\n")
    client = ["python3", "peer.py"]
    # A plain caller holds capabilities only to set the namespace up.
    keep = ["--map-current-user", "--keep-caps"] if bench.caller == "plain" else []
    drop = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    turns = [
        shlex.join(map(str, drop + words))
        for words in (client, bench.launcher(*ALLOW, "--", *client))
    ]
    script = 'PATH=$PATH:/sbin; ip link set lo up && mount --bind hosts /etc/hosts && exec "$@"'
    words = [
        "unshare",
        "--net",
        "--mount",
        *keep,
        "sh",
        "-c",
        script,
        "sh",
        *client,
        *turns * ROUNDS,
    ]
    runs = [json.loads(line) for line in subprocess.check_output(words).splitlines()]
    return [
        {name: statistics.median(one[name] for one in runs[side::2]) for name in runs[0]}
        for side in (0, 1)
    ]
