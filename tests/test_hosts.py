"""Hosts that refuse namespaces or id-mapped mounts: the fallback, and the truth about it.

Each refusal is made for one launcher only, by a seccomp filter or in a namespace of its own.
"""

import errno
import json
import platform
import re

import pytest
from hosts_filter import DOCKER, refusing
from support import REPOSITORY, assert_error


def launch(box, *words, under=(), **settings):
    """Runs the launcher with no enforcer chosen, after the words of `under`."""
    return box.bare([*under, box.binary, *words], **settings)


def summary(box, line, *options, **settings):
    return json.loads(launch(box, "--json", *options, "-c", line, **settings).stdout)


def row(result, label):
    """One row of what `doctor` or `explain` printed."""
    found = re.search(rf"^ +{label}  +(.*)", result.stdout, re.MULTILINE)
    assert found, result.stdout + result.stderr
    return found[1]


def as_namespace_root(line):
    """Words that run `line`, and then the rest, as the root of a new user and mount namespace."""
    return ["unshare", "-Urm", "sh", "-c", f'{line} && exec "$@"', "sh"]


def assert_falls_back(box, fix, **settings):
    """Landlock takes over in silence with `.env` hidden, and `doctor` names the fix."""
    box.write(".env", "secret")
    box.write("notes", "text")
    result = summary(box, "cat notes .env 2>/dev/null", **settings)
    assert [result[key] for key in ("isolation", "stdout", "stderr", "waived")] == [
        "landlock",
        "text",
        "",
        [],
    ]
    doctor = launch(box, "doctor", **settings)
    assert (doctor.returncode, row(doctor, "namespaces")[:3]) == (0, "no:")
    assert fix in row(doctor, "fix")
    assert row(doctor, "isolation").startswith("landlock")


@pytest.mark.parametrize("profile", ["strict", "readonly"])
def test_the_strongest_enforcer_is_chosen(each_box, profile, request):
    strongest = request.config.getoption("--enforcers").split(",")[0]
    each_box.write(".env", "secret")
    each_box.write("notes", "text")
    result = summary(each_box, "cat notes .env", "-p", profile)
    assert (result["isolation"], result["stdout"], result["waived"]) == (strongest, "text", [])
    assert row(launch(each_box, "explain", "-p", profile), "isolation").startswith(strongest)


def test_the_reported_enforcer_is_the_one_in_force(each_box):
    line = "readlink /proc/self/ns/mnt"
    result = each_box.json(line)
    assert result["isolation"] == each_box.enforcer
    assert (result["stdout"] == each_box.must(line)) == (each_box.enforcer == "landlock")


def test_doctor_reports_a_host_that_works(each_box):
    doctor = each_box.run("doctor")
    assert (doctor.returncode, doctor.stderr) == (0, "")
    assert platform.release() in row(doctor, "kernel")
    assert row(doctor, each_box.enforcer).startswith("yes")
    assert (row(doctor, "command rules"), row(doctor, "launch")) == ("yes", "works")


def test_doctor_accepts_a_profile_whose_rules_refuse_its_program(each_box):
    profile = each_box.profile('[commands]\ndefault = "deny"\nallow = ["ls"]')
    assert each_box.run("doctor", "-p", profile).returncode == 0


def test_doctor_fails_for_a_profile_that_cannot_run(each_box):
    doctor = each_box.run("doctor", "--read", "missing")
    assert (doctor.returncode, "missing" in row(doctor, "launch")) == (125, True)


def test_a_host_that_refuses_ptrace_runs_no_profile_with_rules(each_box):
    host = refusing(ptrace=errno.EPERM)
    assert each_box.run("-p", "strict", "--", "echo", "ran", **host).stdout == ""
    doctor = each_box.run("doctor", "-p", "strict", **host)
    assert (doctor.returncode, row(doctor, "command rules")[:3]) == (125, "no:")
    assert each_box.run("doctor", **host).returncode == 0


def test_a_filter_like_dockers_leads_to_landlock(landlock_box):
    assert_falls_back(landlock_box, "docker-seccomp.json", **refusing(**DOCKER))


@pytest.mark.parametrize(
    ("call", "error", "fix"),
    [
        ("unshare", errno.EPERM, "--security-opt apparmor="),
        ("open_tree", errno.EPERM, "--security-opt apparmor="),
        ("fsopen", errno.EACCES, "--security-opt apparmor="),
        ("pivot_root", errno.EPERM, "--security-opt apparmor="),
        ("pivot_root", errno.EINVAL, "switch_root"),
    ],
)
def test_a_refusal_inside_the_namespaces_leads_to_landlock(box, call, error, fix):
    assert_falls_back(box, fix, **refusing(**{call: error}))


@pytest.mark.unfiltered_host
@pytest.mark.parametrize(
    ("line", "fix"),
    [
        # Each user namespace has these settings for itself.
        ("echo 0 > /proc/sys/user/max_user_namespaces", "max_user_namespaces"),
        ("echo 0 > /proc/sys/user/max_net_namespaces", "max_*_namespaces"),
        ("mount --bind /dev/null /proc/uptime", "systempaths=unconfined"),
    ],
)
def test_a_limit_or_a_covered_proc_leads_to_landlock(box, line, fix):
    assert_falls_back(box, fix, under=as_namespace_root(line))


@pytest.mark.caller("root")
def test_root_with_every_capability_dropped_gets_landlock(box):
    assert_falls_back(box, "plain user", under=["setpriv", "--bounding-set=-all"])


def test_forced_namespaces_never_fall_back(landlock_box):
    words = ("--isolation", "namespaces", "-c", "echo ran")
    assert_error(launch(landlock_box, *words, **refusing(**DOCKER)), "docker-seccomp.json")


def test_with_neither_enforcer_nothing_runs(landlock_box):
    host = refusing(**DOCKER, landlock=errno.ENOSYS)
    assert_error(launch(landlock_box, "-c", "echo ran", **host), "seccomp filter", "5.19")
    assert summary(landlock_box, "echo ran", **host)["isolation"] is None
    doctor = launch(landlock_box, "doctor", **host)
    assert (doctor.returncode, row(doctor, "landlock")[:3]) == (125, "no:")


@pytest.mark.parametrize("error", [errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM])
def test_namespaces_stand_alone_without_landlock(box, error):
    host = refusing(landlock=error)
    secret = box.write(box.outside / "secret", "key")
    assert box.sh(f"cat {secret}; echo ran", **host).stdout == "ran\n"
    assert "no Landlock" in row(box.run("explain", **host), "isolation")


def test_dev_stops_where_landlock_cannot_protect_a_path(landlock_box):
    box, host = landlock_box, refusing(**DOCKER)
    box.mkdir(".git")
    ways_on = ("`protected-paths`", "enable user namespaces", "--waive protected-paths")
    assert_error(launch(box, "-p", "dev", "-c", "touch ran", **host), *ways_on)
    assert_error(launch(box, "explain", "-p", "dev", **host), *ways_on)
    assert launch(box, "doctor", "-p", "dev", **host).returncode == 125
    assert not (box.workspace / "ran").exists()


def test_a_waiver_lets_dev_run_and_is_reported(landlock_box):
    box, host = landlock_box, refusing(**DOCKER)
    box.mkdir(".git")
    options = ("-p", "dev", "--waive", "protected-paths")
    result = summary(box, f"touch .git/new {box.outside}/new", *options, **host)
    assert (result["isolation"], result["waived"]) == ("landlock", ["protected-paths"])
    assert (box.workspace / ".git/new").exists() and not (box.outside / "new").exists()
    explained = launch(box, "explain", *options, **host)
    assert row(explained, "protected-paths").startswith("WAIVED")
    assert ".git" not in explained.stdout


def test_with_namespaces_dev_runs_and_a_waiver_gives_nothing_up(box):
    box.mkdir(".git")
    result = summary(box, "touch new .git/new", "-p", "dev", "--waive", "protected-paths")
    assert (result["isolation"], result["waived"]) == ("namespaces", [])
    assert (box.workspace / "new").exists() and not (box.workspace / ".git/new").exists()


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [("--allow-host", "example.test", "`network`"), ("--draft", "../draft", "draft")],
)
def test_what_takes_namespaces_is_refused_without_them(landlock_box, option, value, cause):
    words = ("-p", "dev", option, value, "-c", "echo ran")
    assert_error(launch(landlock_box, *words, **refusing(**DOCKER)), cause)


def test_rules_and_limits_hold_after_a_fallback(landlock_box):
    host = refusing(**DOCKER)
    profile = landlock_box.profile('[commands]\ndeny = ["uname"]')
    result = summary(landlock_box, "echo -s | xargs uname", "-p", profile, **host)
    assert (result["stdout"], result["denials"][0]["kind"]) == ("", "command")
    assert summary(landlock_box, "sleep 200", "--timeout", "0.2", **host)["status"] == "timed_out"


def test_modes_change_only_in_writable_folders_after_a_fallback(landlock_box):
    box = landlock_box
    files = [box.write(folder / "file") for folder in (box.workspace, box.outside)]
    launch(
        box, "-p", "dev", "--read", box.outside, "--", "chmod", "600", *files, **refusing(**DOCKER)
    )
    assert [file.stat().st_mode & 0o777 for file in files] == [0o600, 0o644]


@pytest.mark.caller("root")
@pytest.mark.unfiltered_host
@pytest.mark.parametrize("kind", ["ramfs", "overlay"])
def test_root_without_id_mapped_mounts_keeps_the_identity_promise(box, kind):
    layers = [
        f"{name}={box.mkdir(box.outside / name)}" for name in ("lowerdir", "upperdir", "workdir")
    ]
    options = ",".join(layers) if kind == "overlay" else "mode=700"
    mount = (
        f'mount -t {kind} -o {options} none "$PWD" && cd "$PWD" && umask 077 && echo text > private'
    )
    host = {"under": ["unshare", "-m", "sh", "-c", f'{mount} && "$@" && stat -c%u new >&2', "sh"]}
    line = "cat private; touch new; head -c4 /etc/shadow 2>/dev/null; true"
    result = launch(box, "-p", "dev", "--isolation", "namespaces", "-c", line, **host)
    assert (result.stdout, result.stderr) == ("text\n", "0\n")
    assert box.must([*host["under"], "sh", "-c", line]) == "text\nroot"
    explained = launch(box, "explain", "-p", "dev", **host)
    # Recent kernels can map ids on overlayfs.
    if kind == "ramfs" or "host uid" not in row(explained, "identity"):
        assert row(explained, "identity").startswith("kept by masking")
        assert "no id-mapped mounts" in row(explained, "root caller")


@pytest.mark.unfiltered_host
def test_the_root_of_a_rootless_container_gets_namespaces(box):
    host = {"under": as_namespace_root("true")}
    result = summary(box, "echo ran > new; cat new; head -c4 /etc/shadow", "-p", "dev", **host)
    assert (result["isolation"], result["stdout"]) == ("namespaces", "ran\n")
    assert "rootless" in row(launch(box, "doctor", **host), "root caller")


def test_the_docker_profile_allows_what_a_command_may_call():
    rules = json.loads((REPOSITORY / "scripts/docker-seccomp.json").read_text())["syscalls"]
    allowed = {name for rule in rules if "ALLOW" in rule["action"] for name in rule["names"]}
    source = (REPOSITORY / "src/confine/seccomp/calls.rs").read_text()
    groups = " ".join(re.findall(r"= calls!\[(.*?)\];", source, re.DOTALL))
    # libseccomp calls `fstatat` by its other name, and Docker withholds the NUMA calls.
    left_out = {"fstatat", "get_mempolicy", "set_mempolicy", "mbind"}
    assert set(re.findall(r"\b\w+\b(?!:)", groups)) - allowed == left_out
    assert not allowed & {"bpf", "keyctl", "io_uring_setup", "perf_event_open", "userfaultfd"}
