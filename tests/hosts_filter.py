"""A seccomp filter that makes a process see a host that refuses some calls."""

import ctypes
import errno
import platform
import struct

NUMBERS = {
    "x86_64": {
        "clone": 56,
        "unshare": 272,
        "pivot_root": 155,
        "ptrace": 101,
        "process_vm_readv": 310,
    },
    "aarch64": {
        "clone": 220,
        "unshare": 97,
        "pivot_root": 41,
        "ptrace": 117,
        "process_vm_readv": 270,
    },
}[platform.machine()] | {"open_tree": 428, "fsopen": 430, "clone3": 435, "landlock": 444}
CLONE_NEWUSER = 0x10000000


def refusing(**answers):
    """Settings for a run in which each named call fails: `clone` only for a user namespace."""
    load, if_equal, if_any_bit, give = 0x20, 0x15, 0x45, 0x06
    steps = []
    for name, error in answers.items():
        flags = [(load, 0, 0, 16), (if_any_bit, 0, 1, CLONE_NEWUSER)] if name == "clone" else []
        steps += [(load, 0, 0, 0), (if_equal, 0, len(flags) + 1, NUMBERS[name]), *flags]
        steps += [(give, 0, 0, 0x50000 | error)]
    steps += [(give, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl

    def install():
        no_new_privs, set_seccomp = 38, 22
        assert prctl(no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
        assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0

    return {"preexec_fn": install}


DOCKER = {"clone3": errno.ENOSYS} | dict.fromkeys(
    ["clone", "unshare", "open_tree", "process_vm_readv"], errno.EPERM
)
