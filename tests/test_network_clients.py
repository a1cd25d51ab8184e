"""Real clients reach allowed hosts unchanged."""

import hashlib
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from network_world import OTHER, SHARED, SHARED_V6, allow, echo, python, refused
from support import needs

pytest_plugins = ["network_world"]
pytestmark = needs("curl", "ip", "openssl")


@pytest.fixture
def site(box, world, authority):
    """A folder served at https://example.com, whose authority the caller trusts."""
    folder = box.mkdir(box.outside / "site")
    world.web(port=443, folder=folder, authority=authority)
    for name in (
        "SSL_CERT_FILE",
        "GIT_SSL_CAINFO",
        "PIP_CERT",
        "CARGO_HTTP_CAINFO",
        "NODE_EXTRA_CA_CERTS",
    ):
        box.env[name] = authority.certificate
    return folder


def output(result):
    assert result.returncode == 0 and "agent-exec:" not in result.stderr, result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("entry", "url", "host"),
    [
        ("example.com", "http://example.com", "example.com"),
        ("example.com", "https://example.com", "example.com"),
        ("Example.COM.", "http://eXample.com.", "eXample.com."),
        ("bücher.example", "http://xn--bcher-kva.example", "xn--bcher-kva.example"),
        ("*.example.org", "http://a.b.example.org", "a.b.example.org"),
        ("*.example.org:8443", "https://a.example.org:8443", "a.example.org:8443"),
        (SHARED, f"https://{SHARED}", SHARED),
        ("127.0.0.1", "http://localhost", "localhost"),
        ("203.0.113.0/28", f"http://{SHARED}", SHARED),
        (SHARED_V6, f"http://[{SHARED_V6}]", f"[{SHARED_V6}]"),
        ("[2001:db8::/64]:80", f"http://[{SHARED_V6}]", f"[{SHARED_V6}]"),
    ],
)
def test_curl(box, world, authority, entry, url, host):
    world.web()
    world.web(SHARED_V6)
    world.web("127.0.0.1")
    world.web(port=443, authority=authority)
    world.web(port=8443, authority=authority)
    result = box.sh(
        f"curl -sSg {url}", *allow(entry), env={"CURL_CA_BUNDLE": authority.certificate}
    )
    assert output(result) == f"<{host}>"


def test_git(box, site):
    source = box.git_repository(box.outside / "source")
    box.must(
        f"git clone -q --bare {source} tool.git && git -C tool.git update-server-info", cwd=site
    )
    line = "git clone -q https://example.com/tool.git && cat tool/README"
    assert output(box.sh(line, *allow("example.com"))) == "hello\n"


def test_pip(box, site):
    with zipfile.ZipFile(box.mkdir(site / "tool") / "tool-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool.py", "print('installed')")
        wheel.writestr(
            "tool-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tool\nVersion: 1\n"
        )
        wheel.writestr("tool-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tool-1.dist-info/RECORD", "")
    # The system's Python may have no pip, but can run the one that every Python carries.
    pip = box.install(
        next(Path(sys.base_prefix).glob("lib/*/ensurepip/_bundled/pip-*.whl"), None) or pip_wheel()
    )
    options = "-q --disable-pip-version-check --target lib --index-url https://example.com"
    line = (
        f"PIP_CONFIG_FILE=/dev/null python3 {pip}/pip install {options} tool && python3 lib/tool.py"
    )
    assert output(box.sh(line, *allow("example.com"))) == "installed\n"


def pip_wheel():
    return next(Path("/usr/share/python-wheels").glob("pip-*.whl"))


@pytest.mark.caller("root")
@pytest.mark.skipif(not shutil.which("rustc"), reason="not installed: rustc")
def test_cargo(box, site):
    toolchain = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    box.write(site / "tool-1.0.0/Cargo.toml", "[package]\nname = 'tool'\nversion = '1.0.0'\n")
    box.write(site / "tool-1.0.0/src/lib.rs")
    box.must("mkdir -p tool/1.0.0 && tar czf tool/1.0.0/download tool-1.0.0", cwd=site)
    digest = hashlib.sha256((site / "tool/1.0.0/download").read_bytes()).hexdigest()
    box.write(site / "config.json", json.dumps({"dl": "https://example.com"}))
    release = {"name": "tool", "vers": "1.0.0", "deps": [], "cksum": digest, "features": {}}
    box.write(site / "to/ol/tool", json.dumps(release))
    box.write(".cargo/config.toml", "registries.own.index = 'sparse+https://example.com/'")
    box.write(
        "Cargo.toml",
        "package.name = 'app'\ndependencies.tool = { version = '1', registry = 'own' }",
    )
    box.write("src/lib.rs")
    line = f"PATH={toolchain}/bin:$PATH; cargo fetch && ls ~/.cargo/registry/cache/*"
    assert output(box.sh(line, "--read", toolchain, *allow("example.com"))) == "tool-1.0.0.crate\n"


@needs("node")
def test_node_fetch(box, site):
    box.write(site / "page", "fetched")
    line = """node -e 'fetch("https://example.com/page").then(r => r.text()).then(console.log)'"""
    assert output(box.sh(line, *allow("example.com"))) == "fetched\n"


def test_a_raw_client_reaches_each_name_under_a_wildcard_at_its_own_server(box, world):
    for number in range(1, 61):
        world.zone[f"n{number}.example.org"] = [f"203.0.113.{number}"]
    world.tcp("0.0.0.0", 7000, lambda peer: peer.sendall(peer.getsockname()[0].encode()))
    code = """
        for number in range(1, 61):
            print(read_all(socket.create_connection((f"n{number}.example.org", 7000))).decode())
    """
    answers = output(box.sh(python(box, code), *allow("*.example.org:7000")))
    assert answers.split() == [f"203.0.113.{number}" for number in range(1, 61)]


def test_a_client_that_asks_only_for_configured_families(box, world):
    world.tcp(SHARED, 7000, lambda peer: peer.sendall(b"hello"))
    code = """
        found = socket.getaddrinfo("example.com", 7000, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
        print(read_all(socket.create_connection(found[0][4])))
    """
    assert output(box.sh(python(box, code), *allow("example.com:7000"))) == "b'hello'\n"


def test_the_next_address_is_tried_when_one_is_down(box, world):
    world.zone["example.com"] = [SHARED_V6, OTHER, SHARED]
    world.web()
    assert output(box.sh("curl -sS example.com", *allow("example.com"))) == "<example.com>"


def test_a_host_that_is_down_is_named_and_is_no_refusal(box, world):
    summary = box.json("curl -s example.com", *allow("example.com"))
    assert summary["exit_code"] != 0 and refused(summary) == []
    assert "cannot reach example.com:80: Connection refused" in summary["stderr"]


@pytest.mark.parametrize("entry", ["example.com:8443", "*.com:8443"])
def test_own_servers_keep_an_allowed_port_number(box, world, entry):
    world.tcp(SHARED, 8443, lambda peer: peer.sendall(b"outside"))
    code = """
        for _ in range(2):
            with socket.create_server(("127.0.0.1", 8443)) as own:
                print(read_all(socket.create_connection(("example.com", 8443))).decode())
                client = socket.create_connection(("localhost", 8443))
                with own.accept()[0] as peer:
                    peer.sendall(b"inside")
                print(read_all(client).decode())
    """
    assert output(box.sh(python(box, code), *allow(entry))).split() == ["outside", "inside"] * 2


def test_an_own_server_on_every_address_is_not_taken_for_the_host(box, world):
    code = """
        own = socket.create_server(("", 8443))
        socket.create_connection(("example.com", 8443))
    """
    result = box.sh(python(box, code), *allow("example.com:8443"))
    assert result.returncode == 1 and "have it listen on 127.0.0.1" in result.stderr


@pytest.mark.parametrize("server", ["127.0.0.1", "::1"])
def test_forward_reaches_one_port_of_the_host(box, world, server):
    world.web(server, 3000)
    world.web(server, 3001)
    line = "curl -s 127.0.0.1:3000 '[::1]:3000' localhost:3001"
    assert box.must("curl -s localhost:3001") == "<localhost:3001>"
    assert box.sh(line, "--forward", 3000).stdout == "<127.0.0.1:3000><[::1]:3000>"


def test_a_profile_gives_the_same_as_the_options(box, world):
    world.web()
    world.web("127.0.0.1", 3000)
    profile = box.profile("[network]\nallow = ['example.com']\nforward = [3000]")
    assert (
        output(box.sh("curl -sS example.com localhost:3000", profile=profile))
        == "<example.com><localhost:3000>"
    )
    text = box.run("explain", "-p", profile).stdout
    assert "example.com (ports 80 and 443)" in text and "localhost:3000" in text


def test_strict_can_use_an_allowed_host(box, site):
    box.write(site / "page", "fetched")
    profile = box.profile("extends = 'strict'\ncommands.allow = ['curl']\nlimits.timeout = '2m'")
    assert (
        output(box.sh("curl -sS https://example.com/page", *allow("example.com"), profile=profile))
        == "fetched"
    )


def test_host_network_is_shared_on_request(box, world):
    world.web()
    world.tcp("127.0.0.1", 7000, echo)
    profile = box.profile("network.host = true")
    assert (
        output(box.sh("curl -sS example.net && : </dev/tcp/127.0.0.1/7000", profile=profile))
        == "<example.net>"
    )
