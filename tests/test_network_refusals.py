"""Nothing gets out but what is allowed, and each refusal says what would allow it."""

import json

import pytest
from network_world import OTHER, SHARED, SHARED_V6, allow, python, refused
from support import assert_error, eventually, needs

pytest_plugins = ["network_world"]
pytestmark = needs("curl", "ip", "openssl")


def test_no_entry_means_no_network(box, world):
    world.web()
    assert box.sh(f"curl -s example.com || curl -s {SHARED}").returncode != 0
    assert (world.queries, world.connections) == ([], [])
    assert box.must("curl -s example.com") == "<example.com>"


@pytest.mark.parametrize(
    ("url", "subject", "entry"),
    [
        ("example.net", "example.net", "example.net"),
        ("a.example.com", "a.example.com", "a.example.com"),
        ("example.org", "example.org", "example.org"),
        ("example.com:8080", "example.com:8080", "example.com:8080"),
        (SHARED, f"{SHARED}:80", f"{SHARED}:80"),
        (f"[{SHARED_V6}]", f"[{SHARED_V6}]:80", f"[{SHARED_V6}]:80"),
        (f"{OTHER}:8081", f"{OTHER}:8081", f"{OTHER}:8081"),
    ],
)
def test_a_refusal_is_one_line_whose_option_works(box, world, url, subject, entry):
    for address in [(SHARED, 80), (SHARED, 8080), (SHARED_V6, 80), (OTHER, 8081)]:
        world.web(*address)
    options = allow("example.com", "*.example.org", "203.0.113.0/28:8081")
    result = box.sh(f"curl -sg {url}", *options)
    assert result.returncode != 0 and (world.queries, world.connections) == ([], [])
    [line] = result.stderr.splitlines()
    assert line.startswith(f"agent-exec: refused `{subject}`")
    assert line.replace("'", "").endswith(f"--allow-host {entry}")
    assert box.sh(f"curl -sg {url}", *options, *allow(entry)).stdout == f"<{url}>"


def test_refusals_reach_json_and_the_audit_log(box, world):
    log = box.outside / "audit.jsonl"
    summary = box.json(
        "curl -s example.net; curl -s example.com:81", "--audit", log, *allow("example.com")
    )
    assert refused(summary) == ["example.net", "example.com:81"]
    records = [json.dumps(json.loads(line)) for line in log.read_text().splitlines()]
    for denial in summary["denials"]:
        assert sum(denial["reason"] in record for record in records) == 1


@pytest.mark.parametrize("options", [[], allow("example.com")])
def test_learn_proposes_a_refused_host_without_reaching_it(box, world, options):
    world.web()
    result = box.run("learn", *options, "-c", "curl -s example.net; true")
    assert '"example.net"' in result.stdout.partition("[network]")[2]
    assert (world.queries, world.connections) == ([], [])


def test_a_query_leaves_only_for_a_connection(box, world):
    world.web()
    assert box.sh("getent hosts data.example.org", *allow("*.example.org")).stdout.startswith(
        "127."
    )
    assert world.queries == []
    box.sh("curl -s data.example.org", *allow("*.example.org"))
    assert set(world.queries) == {"data.example.org"}


def test_names_past_the_limit_are_refused_and_earlier_ones_still_work(box, world):
    world.tcp(SHARED, 7000, lambda peer: peer.sendall(b"hello"))
    code = """
        import contextlib
        for number in range(1025):
            with contextlib.suppress(socket.gaierror):
                socket.gethostbyname(f"n{number}.example.org")
        print(read_all(socket.create_connection(("n1023.example.org", 7000))))
    """
    summary = box.json(python(box, code), *allow("*.example.org:7000"))
    assert (refused(summary), summary["stdout"]) == (["n1024.example.org"], "b'hello'\n")


def test_no_udp(box, world):
    received = []
    world.udp(SHARED, 443, lambda packet: received.append(packet) or b"")
    code = f"""
        import sys
        for host in ("example.com", "{SHARED}"):
            socket.socket(type=socket.SOCK_DGRAM).sendto(sys.argv[1].encode(), (host, 443))
    """
    assert box.sh(python(box, code) + " inside", *allow("example.com", SHARED)).returncode == 0
    box.must(python(box, code) + " outside")
    eventually(lambda: len(received) >= 2)
    assert received == [b"outside"] * 2


def test_a_name_for_the_tests_own_loopback_server_needs_the_address_listed(box, world):
    world.zone["example.com"] = ["127.0.0.1"]
    world.web("127.0.0.1", 8080)
    summary = box.json("curl -s example.com:8080", *allow("example.com:8080"))
    assert refused(summary) == ["example.com:8080"] and world.connections == []
    assert "--allow-host 127.0.0.1:8080" in summary["stderr"]
    for entry in ("127.0.0.1:8080", "127.0.0.0/8", "127.0.0.0/8:8080"):
        assert (
            box.sh("curl -s example.com:8080", *allow("example.com:8080", entry)).stdout
            == "<example.com:8080>"
        )


@pytest.mark.parametrize(
    "arguments",
    [
        "-H 'Host: example.net' example.com",
        "--request-target http://example.net/ example.com",
        "--proxy example.com:80 example.net",
        "--connect-to ::example.com: https://example.net",
    ],
)
def test_a_shared_address_is_no_way_to_another_host(box, world, authority, arguments):
    world.web()
    world.web(port=443, authority=authority)
    box.env["CURL_CA_BUNDLE"] = authority.certificate
    summary = box.json(f"curl -sf {arguments}", *allow("example.com"))
    assert summary["exit_code"] != 0 and world.connections == []
    assert [subject.split(":")[0] for subject in refused(summary)] == ["example.net"]
    assert box.sh(f"curl -sf {arguments}", *allow("example.com", "example.net")).returncode == 0


def send(box, request):
    """A line that sends these bytes to example.com, port 80, and prints the whole answer."""
    code = f"""
        client = socket.create_connection(("example.com", 80))
        client.sendall({request!r})
        client.shutdown(socket.SHUT_WR)
        print(read_all(client).decode())
    """
    return python(box, code)


OTHER_HOST = b"GET /other HTTP/1.1\r\nHost: example.net\r\n\r\n"


@pytest.mark.parametrize(
    "rest",
    [
        b"\r\n",
        b"Content-Length: %d\r\n\r\n%b" % (len(OTHER_HOST), OTHER_HOST),
        b"Transfer-Encoding: chunked\r\n\r\n%x;a=b\r\n%b\r\n0\r\nSum: 1\r\n\r\n"
        % (len(OTHER_HOST), OTHER_HOST),
        b"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    ],
    ids=["no body", "length", "chunked", "declined upgrade"],
)
def test_every_request_on_a_connection_is_checked(box, world, rest):
    world.web()
    line = send(box, b"POST /first HTTP/1.1\r\nHost: example.com\r\n" + rest + OTHER_HOST)
    summary = box.json(line, *allow("example.com"))
    assert refused(summary) == ["example.net:80"] and world.requests == [("example.com", "/first")]
    first, second = summary["stdout"].split("HTTP/1.1 403 Forbidden")
    assert first.startswith("HTTP/1.1 200") and ("/other" in first) == (OTHER_HOST in rest)
    assert "--allow-host example.net" in second
    assert "<example.net>" in box.must(line)


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        (b"CONNECT example.com:80 HTTP/1.1\r\n\r\n", "tunnel"),
        (b"SSH-2.0-client\r\n", "only HTTP/1 and TLS"),
        (b"GET / HTTP/1.1\r\nHost: example.com\r\nHost: example.net\r\n\r\n", "repeated"),
        (b"GET / HTTP/1.1\r\nCookie: " + b"a" * 80000, "64 KiB"),
    ],
    ids=["connect", "ssh", "two hosts", "too long"],
)
def test_what_names_no_single_host_is_refused(box, world, request_, reason):
    world.web()
    summary = box.json(send(box, request_), *allow("example.com"))
    assert refused(summary) == ["example.com:80"] and world.connections == []
    assert reason in summary["stdout"] and reason in summary["stderr"]


def test_tls_needs_a_server_name(box, world, authority):
    world.web(port=443, authority=authority)
    line = "openssl s_client -noservername -connect example.com:443"
    summary = box.json(line, *allow("example.com"))
    assert refused(summary) == ["example.com:443"] and world.connections == []
    assert "BEGIN CERTIFICATE" in box.must(line)


@pytest.mark.parametrize(
    ("name", "subjects"), [("example.com", []), ("example.net", ["example.net:443"])]
)
def test_a_greeting_in_many_records_is_read_whole(box, world, authority, name, subjects):
    world.web(port=443, authority=authority)
    code = f"""
        import contextlib, ssl
        out = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            context = ssl.create_default_context()
            context.wrap_bio(ssl.MemoryBIO(), out, server_hostname="{name}").do_handshake()
        client = socket.create_connection(("example.com", 443))
        hello = out.read()[5:]
        for part in (hello[start : start + 9] for start in range(0, len(hello), 9)):
            client.sendall(bytes([22, 3, 1, 0, len(part)]) + part)
        print(client.recv(1)[0])
    """
    summary = box.json(python(box, code), *allow("example.com"))
    assert (refused(summary), summary["stdout"]) == (subjects, "" if subjects else "22\n")


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (allow("https://example.com/simple"), "write `example.com`"),
        (allow("localhost:3000"), "--forward"),
        (allow("example.com\x1b[2J"), r"\u{1b}"),
        (["--forward", "0"], "65535"),
    ],
)
def test_a_bad_entry_runs_nothing(box, options, advice):
    assert_error(box.sh("echo ran", *options), advice)


@pytest.mark.parametrize("options", [allow("example.com"), ["--forward", "3000"]])
def test_no_allow_list_without_a_network_namespace(landlock_box, options):
    assert_error(landlock_box.sh("echo ran", *options), "network")
