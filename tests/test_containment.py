"""The `network`, `processes` and `syscalls` promises, with no network rules."""

import contextlib
import errno
import os
import platform
import random
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest
from support import eventually, processes_with, unique_seconds


def python(code):
    return ["python3", "-c", f"import ctypes, fcntl, os, resource, socket, sys, termios\n{code}"]


def assert_blocked(box, code, *options):
    result = box.run("-p", "dev", *options, "--", *python(code))
    assert result.returncode == 1 and "Error" in result.stderr, result.stderr
    box.must(python(code))


def test_the_hosts_loopback_is_unreachable(each_box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert_blocked(each_box, f"socket.create_connection({server.getsockname()})")


def test_no_datagram_reaches_the_host(each_box):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        send = f"socket.socket(type=socket.SOCK_DGRAM).sendto(sys.argv[1].encode(), {server.getsockname()})"
        each_box.run("--", *python(send), "confined")
        each_box.must([*python(send), "control"])
        assert server.recv(100) == b"control"


@contextlib.contextmanager
def host_socket(box, address, kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_UNIX, kind) as server:
        server.bind(address)
        if not address.startswith("\0"):
            os.chown(address, box.uid, box.gid)
        if kind == socket.SOCK_STREAM:
            server.listen()
        yield f"socket.socket(socket.AF_UNIX).connect({address!r})"


@pytest.mark.parametrize("place", ["workspace", "outside", "abstract"])
def test_the_hosts_unix_sockets_do_not_answer(each_box, place):
    address = f"\0{uuid.uuid4()}" if place == "abstract" else f"{getattr(each_box, place)}/s"
    with host_socket(each_box, address) as connect:
        assert_blocked(each_box, connect)
        assert_blocked(each_box, connect, "-p", "readonly")


def test_a_socket_pair_cannot_send_to_the_hosts_socket(each_box):
    address = f"{each_box.workspace}/s"
    with host_socket(each_box, address, socket.SOCK_DGRAM):
        assert_blocked(
            each_box, f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', {address!r})"
        )


def test_naming_a_socket_grants_it(box):
    with host_socket(box, f"{box.outside}/s") as connect:
        assert box.run("--write", box.outside / "s", "--", *python(connect)).returncode == 0


def test_the_hosts_network_can_be_shared(each_box):
    profile = each_box.profile("[network]\nhost = true")
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = python(f"socket.create_connection(('localhost', {server.getsockname()[1]}))")
        assert each_box.run("-p", profile, "--", *connect).returncode == 0
    assert "given up by network.host" in each_box.run("explain", "-p", profile).stdout


@pytest.mark.parametrize(
    "code",
    [
        "os.kill({pid}, 18)",
        "os.killpg({pid}, 18)",
        "import signal; signal.pidfd_send_signal(os.pidfd_open({pid}), 18)",
        "open('/proc/{pid}/cmdline').read()",
        "open('/proc/{pid}/environ').read()",
        "os.listdir('/proc/{pid}/cwd')",
        "resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, {pid}, 19)",
        "os.sched_setaffinity({pid}, os.sched_getaffinity(0))",
    ],
)
def test_an_outside_process_cannot_be_signalled_or_inspected(each_box, code):
    outsider = each_box.start_bare(["sleep", unique_seconds()])
    assert_blocked(each_box, code.format(pid=outsider.pid))


def test_an_outside_process_gets_no_sigio(each_box):
    outsider = each_box.start_bare(["sleep", unique_seconds()])
    code = python(
        f"r, w = os.pipe(); fcntl.fcntl(r, fcntl.F_SETOWN, {outsider.pid})\n"
        "fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC); os.write(w, b'x')"
    )
    each_box.run("--", *code)
    assert outsider.poll() is None
    each_box.must(code)
    assert outsider.wait() == -signal.SIGIO


def test_init_cannot_be_ended_or_read(each_box):
    line = (
        "kill -9 $PPID; kill -STOP $PPID; cat /proc/$PPID/cmdline /proc/$PPID/environ; echo alive"
    )
    result = each_box.sh(line)
    assert (result.returncode, result.stdout) == (0, "alive\n")


def test_the_hosts_shared_memory_is_out_of_reach(each_box):
    key = random.randrange(1 << 20, 1 << 30)
    libc = "libc = ctypes.CDLL(None)\n"
    each_box.must(python(f"{libc}assert libc.shmget({key}, 4096, 0o1666) >= 0"))
    try:
        assert_blocked(each_box, f"{libc}assert libc.shmget({key}, 0, 0) >= 0")
    finally:
        each_box.must(["ipcrm", "-M", str(key)])
    name = f"/dev/shm/{uuid.uuid4()}"
    each_box.must(["touch", name])
    try:
        assert_blocked(each_box, f"os.open({name!r}, os.O_RDWR | os.O_NOFOLLOW)")
    finally:
        os.unlink(name)


def test_nothing_outlives_the_command(each_box):
    mark = unique_seconds()
    result = each_box.sh(f"setsid sleep {mark} & (trap '' TERM HUP; sleep {mark} &); echo done")
    assert result.stdout == "done\n"
    assert processes_with(mark) == []


def test_nothing_outlives_a_launcher_killed_at_any_instant(each_box):
    mark = unique_seconds()
    started = time.monotonic()
    each_box.sh("true; true")
    whole_run = time.monotonic() - started
    for step in range(40):
        launcher = each_box.start("-c", f"setsid sleep {mark} & sleep {mark}")
        time.sleep(whole_run * step / 30)
        launcher.kill()
        # Returns only once nothing holds the pipes open.
        launcher.communicate(timeout=120)
    eventually(lambda: not processes_with(mark))


def test_the_sandbox_survives_the_thread_that_started_it(each_box):
    def start():
        launcher = each_box.start("-c", "echo ready; cat", stdin=-1)
        assert launcher.stdout.readline() == "ready\n"

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    assert each_box.started[0].communicate("alive")[0] == "alive"


NUMBERS = {
    "x86_64": {"unshare": 272, "ptrace": 101, "keyctl": 250, "clone": 56, "process_vm_readv": 310},
    "aarch64": {"unshare": 97, "ptrace": 117, "keyctl": 219, "clone": 220, "process_vm_readv": 270},
}[platform.machine()]
CALLS = {
    "unshare": (f"{NUMBERS['unshare']}, 0", errno.EPERM),
    "ptrace": (f"{NUMBERS['ptrace']}, 7, 0, 0, 0", errno.EPERM),
    "keyctl": (f"{NUMBERS['keyctl']}, 9999", errno.EPERM),
    "process_vm_readv": (f"{NUMBERS['process_vm_readv']}, 0, 0, 0, 0, 0, 1", errno.EPERM),
    # With CLONE_FS the kernel itself answers EINVAL, so the control starts no process.
    "clone into a user namespace": (f"{NUMBERS['clone']}, 0x10000200, 0, 0, 0, 0", errno.EPERM),
    "io_uring_setup": ("425, 0, 0", errno.EPERM),
    "clone3": ("435, 0, 0", errno.ENOSYS),
}


def errno_of(arguments):
    return python(
        f"ctypes.CDLL(None, use_errno=True).syscall({arguments}); print(ctypes.get_errno())"
    )


@pytest.mark.unfiltered_host
@pytest.mark.parametrize("call", CALLS)
def test_calls_off_the_allow_list_are_refused(each_box, call):
    arguments, expected = CALLS[call]
    assert int(each_box.run("--", *errno_of(arguments)).stdout) == expected
    assert int(each_box.must(errno_of(arguments))) != expected


def test_a_profile_changes_the_allow_list(box):
    profile = box.profile('[syscalls]\nallow = ["ptrace"]\ndeny = ["uname"]')
    assert int(box.run("-p", profile, "--", *errno_of(CALLS["ptrace"][0])).stdout) == errno.ESRCH
    assert box.run("-p", profile, "--", "uname").returncode == 1
    assert box.run("--", "uname").returncode == 0


def test_rare_socket_families_are_refused(each_box):
    assert_blocked(each_box, "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 15)")


@pytest.mark.parametrize("high_bits", [0, 1 << 32])
def test_keystrokes_cannot_be_pushed_into_a_terminal(each_box, high_bits):
    # On a pipe the kernel itself answers ENOTTY, so the control types nothing anywhere.
    code = python(
        f"request = ctypes.c_ulong(termios.TIOCSTI | {high_bits})\n"
        "ctypes.CDLL(None, use_errno=True).ioctl(1, request, b'x'); print(ctypes.get_errno())"
    )
    assert int(each_box.run("--", *code).stdout) == errno.EPERM
    assert int(each_box.must(code)) == errno.ENOTTY


def test_the_callers_terminal_is_out_of_reach(each_box):
    quiet = {"stdin": -3, "stdout": -1, "stderr": -1}
    line = "echo typed > /dev/tty"
    with each_box.terminal(each_box.argv("-c", line), **quiet) as screen:
        assert screen.process.wait() != 0
    with each_box.terminal(["bash", "-c", line], **quiet) as screen:
        screen.expect("typed")


if platform.machine() == "x86_64" and sys.maxsize > 1 << 32:

    @pytest.mark.unfiltered_host
    def test_a_foreign_abi_is_killed(each_box):
        # mov eax, 20 (getpid); int 0x80; ret
        code = python(
            "import mmap; page = mmap.mmap(-1, 4096, prot=7); page.write(bytes.fromhex('b814000000cd80c3'))\n"
            "ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(page)))()"
        )
        control = each_box.bare(code).returncode
        # A kernel built without the 32-bit ABI faults before any filter sees the call.
        assert control in (0, -signal.SIGSEGV)
        assert each_box.run("--", *code).returncode == 128 + (-control or signal.SIGSYS)


@pytest.mark.caller("root")
@pytest.mark.unfiltered_host
def test_no_mount_leaks_to_a_host_whose_mounts_are_shared(box):
    box.git_repository()
    box.write(".env", "key")
    launcher = shlex.join(box.argv("-p", "dev", "-c", "echo ready; cat"))
    # The control: another namespace's mount does show up here.
    control = f"unshare -m --propagation unchanged mount -t tmpfs control {box.outside}"
    line = f"mount --make-rshared / && {control} && exec {launcher}"
    running = box.start_bare(["unshare", "-m", "sh", "-c", line], stdin=subprocess.PIPE)
    assert running.stdout.readline() == "ready\n"
    mounts = [
        row.split()[4] for row in Path(f"/proc/{running.pid}/mountinfo").read_text().splitlines()
    ]
    assert [place for place in mounts if str(box.top) in place] == [str(box.outside)]
