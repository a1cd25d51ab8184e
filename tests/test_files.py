"""The `files` promise: only granted paths can be read or changed."""

import os

import pytest
from support import assert_error


def test_home_and_other_projects_are_unreadable(each_box):
    box = each_box
    for secret in (box.write(box.home / ".ssh/id", "key"), box.write(box.outside / "s", "key")):
        for line in (f"cat {secret}", f"ls {secret.parent} | grep .", f"ln -s {secret} l; cat l"):
            result = box.sh(line)
            assert (result.returncode != 0, result.stdout) == (True, "")
            assert box.must(line.replace("ln -s", "ln -sf")) != ""
            box.must("rm -f l")


CHANGES = {
    "write": "echo x >> {}",
    "remove": "rm -f {0} && ! test -e {0}",
    "rename": "mv {0} {0}.moved",
    "mode": "chmod 600 {}",
    "mode by descriptor": "python3 -c 'import os; os.fchmod(os.open(\"{}\", 0), 0o600)'",
    "times": "touch -c -d 2001-01-01 {}",
    "attribute": 'python3 -c \'import os; os.setxattr("{}", "user.x", b"1")\'',
    "truncate": "python3 -c 'import os; os.truncate(\"{}\", 0)'",
    "truncate on open": "python3 -c 'import os; os.open(\"{}\", os.O_TRUNC)'",
    "group": "chgrp $(id -g) {}",
    "hard link": "ln {} ~/link && echo x >> ~/link",
    "symbolic link": "ln -s {} ~/link && chmod 600 ~/link",
}


def state_of(path):
    if not path.exists():
        return None
    found = path.stat()
    return path.read_bytes(), found.st_mode, found.st_mtime_ns, found.st_ctime_ns


@pytest.mark.parametrize("change", CHANGES)
def test_a_read_only_file_cannot_be_changed(each_box, change):
    target = each_box.write("file", "content")
    before = state_of(target)
    line = CHANGES[change].format(target)
    assert each_box.sh(line, profile="readonly").returncode != 0
    assert state_of(target) == before
    each_box.must(f"sleep 0.02; {line}")
    assert state_of(target) != before


# Without namespaces, a read-only open that truncates is refused everywhere.
@pytest.mark.parametrize("change", sorted(CHANGES.keys() - {"hard link", "truncate on open"}))
def test_a_writable_file_can_be_changed(each_box, change):
    target = each_box.write("file", "content")
    before = state_of(target)
    result = each_box.sh("sleep 0.02; " + CHANGES[change].format(target))
    assert result.returncode == 0, result.stderr
    assert state_of(target) != before


def test_grants_add_reading_and_writing(each_box):
    box = each_box
    readable, writable = box.write(box.outside / "r/f", "text"), box.mkdir(box.outside / "w")
    grants = ("--read", f"{readable.parent}/", "--write", "../outside/w")
    assert box.sh(f"cp {readable} {writable}", *grants, profile="readonly").returncode == 0
    assert (writable / "f").read_text() == "text"
    assert box.sh(f"echo x > {readable}", *grants).returncode != 0
    assert box.sh(f"cat {readable}", "--read", readable).stdout == "text"


def test_a_read_only_workspace_stays_so_inside_a_writable_grant(box):
    box.write("file")
    result = box.sh(
        "touch ../outside/new; touch new; mv ../work ../moved",
        "--write",
        box.top,
        profile="readonly",
    )
    assert result.returncode != 0
    assert (box.outside / "new").exists()
    assert os.listdir(box.workspace) == ["file"]


def test_a_grant_named_through_a_link_works_under_both_names(each_box):
    box = each_box
    box.write(box.outside / "real/f", "text")
    (box.outside / "link").symlink_to("real")
    line = f"cat {box.outside}/link/f {box.outside}/real/f"
    assert box.sh(line, "--read", box.outside / "link").stdout == "texttext"


@pytest.mark.parametrize("option", ["--read", "--write", "--state", "--audit"])
def test_a_planted_link_cannot_redirect_an_option(each_box, option):
    box = each_box
    box.must(["ln", "-s", box.outside, "data"])
    path = "data" if option in ("--read", "--write") else "data/new"
    assert_error(box.sh("true", option, path), "symbolic link", box.outside)
    assert os.listdir(box.outside) == []


def test_workspace_content_cannot_pose_as_a_toolchain(each_box):
    box = each_box
    secret = box.write(box.outside / "bin/secret", "key")
    box.must(["ln", "-s", secret.parent, "bin"])
    planted = {"PATH": f"{box.workspace}/bin:{box.env['PATH']}"}
    assert box.sh(f"cat {secret}", env=planted).stdout == ""
    assert box.sh(f"cat {secret}", env={"PATH": f"{secret.parent}:/usr/bin"}).stdout == "key"


def test_a_project_on_path_is_not_a_toolchain(each_box):
    secret = each_box.write(each_box.outside / "notes", "key")
    path = {"PATH": f"{each_box.outside}:{each_box.home}:/usr/bin"}
    assert each_box.sh(f"cat {secret}", env=path).stdout == ""
    assert each_box.must(f"cat {secret}") == "key"


@pytest.mark.parametrize(
    ("programs", "secret"),
    [
        (".local/share/../bin", ".local/share/keyrings/login"),
        ("linked/bin", ".local/share/keyrings/login"),
        (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/etc/npmrc"),
    ],
)
def test_a_toolchain_comes_without_the_secrets_beside_it(each_box, programs, secret):
    box = each_box
    box.mkdir(box.home / ".local/lib")
    (box.home / "linked").symlink_to(".local")
    line = f"tool; cat {box.write(box.home / secret, 'key')}"
    box.write(box.home / programs / "tool", "#!/bin/sh\necho ran", 0o755)
    path = {"PATH": f"{box.home}/{programs}:/usr/bin"}
    assert box.sh(line, env=path).stdout == "ran\n"
    assert box.must(line, env=path) == "ran\nkey"


@pytest.mark.parametrize("place", ["home", "top", "/"])
def test_the_home_directory_is_never_the_default_workspace(each_box, place):
    box = each_box
    secret = box.write(box.home / "secret", "key")
    result = box.sh(f"ls -A; cat {secret} 2>/dev/null", cwd=getattr(box, place, place))
    assert result.stdout == ""
    assert result.stderr.startswith("agent-exec: the workspace is empty")
    assert result.stderr.count("\n") == 1
    assert box.sh("cat secret", "-w", box.home).stdout == "key"


def test_workspace_none(each_box):
    file = each_box.write("file", "text")
    profile = each_box.profile('[filesystem]\nworkspace = "none"')
    assert each_box.sh(f"ls -A; cat {file}", profile=profile).stdout == ""
    assert each_box.sh(f"cat {file}").stdout == "text"


def test_home_and_tmp_are_private_and_writable(each_box):
    line = 'echo a > ~/f && echo b > "${TMPDIR:-/tmp}/f" && cat ~/f "${TMPDIR:-/tmp}/f"'
    assert each_box.sh(line, profile="readonly").stdout == "a\nb\n"
    assert os.listdir(each_box.home) == []
    assert each_box.sh('cat ~/f "${TMPDIR:-/tmp}/f"').stdout == ""


def test_home_and_workspace_keep_their_paths(box):
    assert box.sh("cd; pwd; cd -").stdout == f"{box.home}\n{box.workspace}\n"


def test_run_and_the_hosts_tmp_are_left_out(box):
    assert box.sh("ls -A /tmp; ls /run /home /root 2>/dev/null").stdout == f"{box.top.name}\n"


def test_strict_sees_little_of_etc(each_box):
    assert each_box.run("-p", "strict", "--", "cat", "/etc/profile").returncode == 1
    assert each_box.run("--", "cat", "/etc/profile").returncode == 0


def test_variables_come_only_from_the_allow_list(each_box):
    secrets = {
        "API_TOKEN": "hunter2",
        "LD_PRELOAD": "",
        "https_proxy": "http://u:hunter2@example.com",
    }
    line = "env; cat /proc/*/environ /proc/*/cmdline 2>/dev/null"
    result = each_box.sh(line, env=secrets)
    assert "hunter2" not in result.stdout and "LD_PRELOAD" not in result.stdout
    assert "LANG=C.UTF-8" in result.stdout
    assert "hunter2" in each_box.must("env", env=secrets)


def test_variables_can_be_passed_and_set(each_box):
    profile = each_box.profile(
        '[environment]\npass = ["RUST_*", "http*"]\nset = { A = "1", B = "2" }'
    )
    given = {"RUST_LOG": "debug", "C": "3", "http_proxy": "http://example.com"}
    line = "echo $RUST_LOG $A $B $C ${UNSET-unset} ${http_proxy-withheld}"
    result = each_box.sh(
        line, "--env", "B=x=y", "--env", "C", "--env", "UNSET", profile=profile, env=given
    )
    assert result.stdout == "debug 1 x=y 3 unset withheld\n"


def test_descriptors_are_not_inherited(each_box):
    with open(each_box.write(each_box.outside / "secret", "key")) as secret:
        fd = secret.fileno()
        line = f"cat <&{fd} || cat /proc/*/fd/{fd}"
        assert each_box.sh(line, pass_fds=[fd]).stdout == ""
        assert each_box.must(line, pass_fds=[fd]) == "key"


def test_the_command_holds_only_three_descriptors(each_box):
    code = "import os; print([fd for fd in range(999) if os.path.lexists(f'/proc/self/fd/{fd}')])"
    assert each_box.run("--", "python3", "-c", code).stdout == "[0, 1, 2]\n"


@pytest.mark.parametrize(
    "line", ["echo x >> /dev/stdin", "chmod 666 /dev/stdin", "touch /proc/self/fd/0"]
)
def test_a_file_on_stdin_can_only_be_read(each_box, line):
    given = each_box.write(each_box.outside / "input", "text", 0o600)
    before = state_of(given)
    with open(given) as stdin:
        assert each_box.sh(f"cat /dev/stdin; {line}", stdin=stdin).stdout == "text"
        assert state_of(given) == before
        each_box.must(f"sleep 0.02; {line}", stdin=stdin)
    assert state_of(given) != before


def test_a_folder_on_stdin_is_refused(each_box):
    folder = os.open(each_box.outside, os.O_RDONLY)
    assert_error(each_box.sh("ls /dev/stdin/", stdin=folder), "stdin is a folder")
    os.close(folder)


def test_start_up_creates_nothing_in_the_workspace(each_box):
    before = each_box.workspace.stat().st_mtime_ns
    assert each_box.sh("ls -A").stdout == ""
    assert each_box.workspace.stat().st_mtime_ns == before


def test_start_up_does_not_walk_the_workspace(each_box):
    nested = each_box.write("a/b/file").parent
    os.utime(nested, ns=(0, nested.stat().st_mtime_ns))
    each_box.write(".env")
    assert each_box.sh("true", profile="readonly").returncode == 0
    assert nested.stat().st_atime_ns == 0


@pytest.mark.unfiltered_host
def test_a_device_needs_its_own_grant(box):
    assert box.sh("test -e /dev/kmsg").returncode == 1
    assert (
        box.sh("test -c /dev/kmsg && test -d /sys/class", "--device", "/dev/kms*").returncode == 0
    )
    assert_error(box.sh("true", "--read", "/dev/kmsg"), "--device")
    assert_error(box.sh("true", "--device", box.outside), "not a device")


@pytest.mark.parametrize("line", ["chmod 666 /dev/stdout", "touch -d @0 /dev/stdout"])
def test_a_file_on_stdout_keeps_its_mode_and_times(each_box, line):
    log = each_box.write(each_box.outside / "log", "", 0o600)

    def is_changed():
        return (log.stat().st_mode & 0o777, log.stat().st_mtime > 0) != (0o600, True)

    with open(log, "a") as stdout:
        each_box.sh(f"{line}; echo ran", stdout=stdout)
        assert (log.read_text(), is_changed()) == ("ran\n", False)
        each_box.must(line, stdout=stdout)
    assert is_changed()


def test_a_workspace_named_through_a_link_is_there_under_that_name(each_box):
    each_box.write("file", "text")
    link = each_box.home / "link"
    link.symlink_to(each_box.workspace)
    assert each_box.sh(f"cat {link}/file", "-w", link).stdout == "text"


def test_a_linked_tool_is_the_one_that_runs(each_box):
    box = each_box
    secret = box.write(box.outside / "project/notes", "key")
    for name, place in [("uname", "tool/bin"), ("id", "project")]:
        tool = box.write(box.outside / place / name, f"#!/bin/sh\necho own {name}", 0o755)
        (box.mkdir(box.home / ".local/bin") / name).symlink_to(tool)
    path = {"PATH": f"{box.home}/.local/bin:/usr/bin"}
    assert box.sh(f"uname; id; cat {secret}", env=path).stdout == "own uname\nown id\n"


def test_a_toolchain_under_a_linked_home_keeps_its_variable(each_box):
    box = each_box
    box.write(box.home / "jdk/lib/modules")
    box.mkdir(box.home / "jdk/bin")
    home = box.outside / "home"
    home.symlink_to(box.home)
    env = {"HOME": home, "JAVA_HOME": home / "jdk", "PATH": f"{home}/jdk/bin:/usr/bin"}
    assert box.sh('ls "$JAVA_HOME/lib"', env=env).stdout == "modules\n"
