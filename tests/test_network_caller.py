"""The caller's proxy and certificate authorities are used, and their secrets stay outside."""

import base64
import socket
import threading

import pytest
from network_world import SHARED, allow, refused
from support import needs

pytest_plugins = ["network_world"]
pytestmark = needs("curl", "ip", "openssl")
PASSWORD = "s3cr:t@word"
LOGIN = "me:s3cr%3At%40word@"


def join(client, server):
    def copy(source, sink):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    with server:
        back = threading.Thread(target=copy, args=(server, client), daemon=True)
        back.start()
        copy(client, server)
        back.join()


@pytest.fixture
def proxied(box, world, authority):
    """What was asked of an HTTP proxy on port 3128, and of a SOCKS proxy on port 1080."""
    asked = []

    def http(client):
        head = client.recv(65536)
        method, target, _ = head.decode().split(maxsplit=2)
        asked.append((method, target, base64.b64encode(f"me:{PASSWORD}".encode()) in head))
        if target.endswith(":443"):
            client.sendall(b"HTTP/1.1 200 OK\r\nVia: proxy\r\n\r\n")
            join(client, socket.create_connection((SHARED, 443)))
        else:
            # As some proxies do, it quotes the request back.
            status = b"403 Forbidden" if method == "CONNECT" else b"200 OK"
            client.sendall(b"HTTP/1.0 " + status + b"\r\n\r\n" + head)

    def socks(client):
        client.recv(256)
        client.sendall(b"\5\2")
        has_password = client.recv(512).endswith(PASSWORD.encode())
        client.sendall(b"\1\0")
        request = client.recv(512)
        port = int.from_bytes(request[-2:], "big")
        asked.append(("CONNECT", f"{request[5:-2].decode()}:{port}", has_password))
        client.sendall(b"\5\0\0\1" + bytes(6))
        join(client, socket.create_connection((SHARED, port)))

    world.web()
    world.web(port=443, authority=authority)
    world.tcp("127.0.0.1", 3128, http)
    world.tcp("127.0.0.1", 1080, socks)
    world.zone["proxy.example"] = ["127.0.0.1"]
    box.env["CURL_CA_BUNDLE"] = authority.certificate
    return asked


@pytest.mark.parametrize(
    "variables",
    [
        {"HTTPS_PROXY": f"http://{LOGIN}proxy.example:3128/"},
        {"all_proxy": f"socks5h://{LOGIN}127.0.0.1"},
    ],
    ids=["http", "socks"],
)
def test_the_proxy_is_used_and_its_password_stays_outside(box, world, proxied, variables):
    world.zone["example.com"] = []
    profile = box.profile("environment.pass = ['*']")
    line = "curl -sS https://example.com; cat /proc/[0-9]*/environ; curl -s https://example.net"
    result = box.sh(line, *allow("example.com"), profile=profile, env=variables)
    assert result.stdout.startswith("<example.com>") and "s3cr" not in result.stdout + result.stderr
    assert proxied == [("CONNECT", "example.com:443", True)]


def test_no_proxy_goes_direct(box, proxied):
    variables = {"https_proxy": "127.0.0.1:3128", "no_proxy": "localhost,.example.org"}
    line = "curl -sS https://a.example.org https://example.com"
    result = box.sh(line, *allow("example.com", "*.example.org"), env=variables)
    assert result.stdout == "<a.example.org><example.com>"
    assert proxied == [("CONNECT", "example.com:443", False)]


def test_plain_http_goes_to_a_proxy_that_declines_tunnels(box, proxied):
    result = box.sh(
        "curl -sS example.com/a", *allow("example.com"), env={"http_proxy": "127.0.0.1:3128"}
    )
    assert result.stdout.startswith("GET http://example.com:80/a HTTP/1.1")


def test_a_proxy_cannot_quote_the_password_to_the_command(box, proxied):
    result = box.sh(
        "curl -sv example.com", *allow("example.com"), env={"http_proxy": f"{LOGIN}127.0.0.1:3128"}
    )
    assert result.stdout == "" and "Basic" not in result.stderr
    assert "the proxy in http_proxy: it declined a tunnel with status 403" in result.stderr


@pytest.mark.parametrize(
    "proxy", [f"https://{LOGIN}127.0.0.1:3128", f"http://{LOGIN}127.0.0.1:3129"]
)
def test_an_unusable_proxy_is_not_gone_round(box, world, proxied, proxy):
    result = box.sh(
        "curl -s https://example.com", *allow("example.com"), env={"https_proxy": proxy}
    )
    assert result.returncode != 0 and world.connections == []
    assert "https_proxy" in result.stderr and "s3cr" not in result.stderr


def test_a_proxy_does_not_lift_the_address_guard(box, world, proxied):
    world.zone["example.com"] = ["127.0.0.1"]
    summary = box.json(
        "curl -s https://example.com", *allow("example.com"), env={"https_proxy": "127.0.0.1:3128"}
    )
    assert refused(summary) == ["example.com:443"] and proxied == []


def test_a_folder_of_certificates_is_carried_in(box, world, authority):
    world.web(port=443, authority=authority)
    folder = box.mkdir(box.home / "certs")
    box.must(f"ln -s {authority.certificate} ca.pem && openssl rehash .", cwd=folder)
    line = 'curl -sS --capath "$SSL_CERT_DIR" https://example.com'
    assert (
        box.sh(line, *allow("example.com"), env={"SSL_CERT_DIR": folder}).stdout == "<example.com>"
    )


def test_certificates_come_only_with_an_allow_list_and_never_with_a_key(box, authority):
    certificate = authority.certificate.read_text()
    bundle = box.write(box.home / "bundle.pem", certificate)
    line, variables = f"printenv SSL_CERT_FILE; cat {bundle}", {"SSL_CERT_FILE": bundle}
    assert box.sh(line, *allow("example.com"), env=variables).stdout == f"{bundle}\n{certificate}"
    assert box.sh(line, env=variables).stdout == ""
    box.write(bundle, certificate + authority.key.read_text())
    result = box.sh(line, *allow("example.com"), env=variables)
    assert result.stdout == "" and "SSL_CERT_FILE is not passed on" in result.stderr
