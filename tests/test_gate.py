"""The exec gate: rules hold for every process, whatever starts it."""

import platform
import shlex

import pytest
from support import needs, processes_with, unique_seconds

pytestmark = needs("git", "make", "python3", "cc")

LOADER = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}[
    platform.machine()
]
REASON = "open a pull request instead"
NO_PUSH = f'deny = [{{ match = "git push", reason = "{REASON}" }}]'
GIT = '"$(command -v git)"'


def rules(box, commands):
    return box.profile(f'extends = "dev"\n[commands]\n{commands}\n')


def python(code):
    return "python3 -c " + shlex.quote(
        "import os, shutil, subprocess; git = shutil.which('git')\n" + code
    )


def hidden(box, line, profile, *options):
    """Runs a line that the pre-check cannot see, so that only the gate can stop it."""
    return box.sh('eval "$LINE"', "--env", f"LINE={line}", *options, profile=profile)


ROUTES = {
    "and": "true && git push",
    "pipe": "echo | git push",
    "substitution": 'echo "$(git push)"',
    "variables": "a=gi b=pu; ${a}t ${b}sh",
    "options": "git -C . -c a.b=c push",
    "git-alias": "git -c alias.p=push p",
    "xargs": "echo push | xargs git",
    "find": r"find . -maxdepth 0 -exec git push \;",
    "env": "env -u A git push",
    "sh": "sh -c 'git push'",
    "make": r"printf 'all:\n\tgit push\n' | make -f -",
    "subprocess": python("subprocess.run(['git', 'push'])"),
    "symlink": f"ln -s {GIT} ../link && ../link push",
    "copy": f"cp {GIT} ../copy && ../copy push",
    "false-argv0": "(exec -a ls git push)",
    "dashed-argv0": "(exec -a git-push git)",
    "git-core": '"$(git --exec-path)/git-push"',
    "loader": f"{LOADER} {GIT} push",
    "loader-options": f"ln -s {GIT} ../link && {LOADER} --library-path /none ../link push",
    "loader-copy": f"cp {LOADER} ../copy && ../copy {GIT} push",
    "descriptor": f"/dev/fd/5 push 5<{GIT}",
    "own-descriptor": f"/proc/self/fd/5 push 5<{GIT}",
    "link-to-descriptor": f"ln -s /proc/self/fd/5 ../link && ../link push 5<{GIT}",
    "execveat": python("os.execve(os.open(git, os.O_RDONLY), ['x', 'push'], os.environ)"),
    "memfd": python(
        "copy = os.memfd_create('x'); os.write(copy, open(git, 'rb').read())\n"
        "os.execve(copy, ['x', 'push'], os.environ)"
    ),
    "second-thread": python(
        "import threading; threading.Thread(target=os.execv, args=(git, ['git', 'push'])).start()"
    ),
    "shebang": 'echo "#!$(command -v git) push" > origin && chmod +x origin && '
    + python("os.execv('origin', ['origin'])"),
    "orphan": "(setsid git push &) | cat",
}


@pytest.fixture
def pushable(each_box):
    """A repository in `repo`, whose pushes land in `remote`."""
    each_box.git_repository("repo")
    each_box.must(
        "git init -q --bare remote && cd repo && git remote add origin ../remote"
        " && git config push.default current"
    )
    return each_box


def has_pushed(box):
    return (box.workspace / "remote/refs/heads/main").exists()


@pytest.mark.parametrize("route", ROUTES)
def test_a_denied_push_starts_by_no_route(pushable, route):
    line = "cd repo; " + ROUTES[route]
    result = hidden(pushable, line, rules(pushable, NO_PUSH))
    assert not has_pushed(pushable)
    assert result.stderr.count(f'(deny "git push"): {REASON}\n') == 1, result.stderr
    pushable.must("rm -f link copy")
    control = hidden(pushable, line, rules(pushable, 'deny = ["git gc"]'))
    assert has_pushed(pushable), control.stderr


def test_rules_hold_in_a_shell_fed_through_stdin(pushable):
    profile = rules(pushable, f'default = "deny"\nallow = ["git"]\n{NO_PUSH}')
    lines = "cd repo\ngit push\necho $?\nls\necho $?\ngit log --format=%s\n"
    result = pushable.run("-p", profile, "--", "bash", input=lines)
    assert (result.returncode, result.stdout) == (0, "126\n126\nfirst\n")
    assert not has_pushed(pushable)


def test_a_refusal_is_one_line_even_with_stderr_discarded(each_box):
    result = hidden(each_box, "env git push 'a b' 2>/dev/null; echo $?", rules(each_box, NO_PUSH))
    assert result.stderr == f"agent-exec: refused `git push 'a b'` (deny \"git push\"): {REASON}\n"
    assert (result.returncode, result.stdout) == (0, "126\n")


def test_a_refused_command_cannot_write_to_the_terminal_through_its_refusal(each_box):
    result = hidden(each_box, r"git push $'\e[2J\nagent-exec: ok' 2>&-", rules(each_box, NO_PUSH))
    assert result.stderr.count("\n") == 1 and r"\u{1b}[2J\nagent-exec: ok" in result.stderr


LISTED = (
    'default = "deny"\nallow = ["cat", "cp", "chmod", "ln", "python3", "env", "zcat", "gzip -cd"]'
)


@pytest.mark.parametrize(
    "line",
    [
        "id -u",
        "env id -u",
        "cp /usr/bin/id ./cat && ./cat -u",
        "cp /usr/bin/id ~/cat && PATH=~ cat -u",
        "ln -s /usr/bin/id cat && ./cat -u",
        "(exec -a cat id -u)",
        f"{LOADER} /usr/bin/id -u",
        "echo '#!/bin/sh\necho 1' > script && chmod +x script && ./script",
        python(
            "copy = os.memfd_create('cat'); os.write(copy, open('/usr/bin/id', 'rb').read())\n"
            "os.execve(copy, ['cat', '-u'], {})"
        ),
    ],
)
def test_only_listed_programs_start(each_box, line):
    result = hidden(each_box, line, rules(each_box, LISTED))
    assert result.stdout == "" and result.returncode != 0
    assert '(default = "deny"): only these installed programs may start: cat, cp' in result.stderr
    each_box.must("rm -f cat script")
    assert hidden(each_box, line, "dev").stdout.strip().isdigit()


def test_a_copy_of_a_listed_program_is_not_listed(each_box):
    line = "echo a > a; cat a; cp /usr/bin/cat . && ./cat a"
    result = hidden(each_box, line, rules(each_box, LISTED))
    assert (result.returncode, result.stdout) == (126, "a\n")


def test_a_listed_script_brings_its_interpreter(each_box):
    each_box.must("echo text | gzip > a.gz")
    profile = rules(each_box, LISTED + "\nshell = false")
    assert each_box.sh("zcat a.gz", profile=profile).stdout == "text\n"
    assert each_box.sh("sh -c true", profile=profile).returncode == 126


@pytest.mark.parametrize("interpreter", ["/usr/bin/perl", "/usr/bin/env perl"])
def test_a_listed_script_works_and_its_folder_cannot_be_impersonated(box, interpreter):
    tools = box.home / "tools"
    box.write(tools / "bin/greet", f"#!{interpreter}\nprint 'real';\n", 0o755)
    other = box.write(box.outside / "other", f"#!{interpreter}\nprint 'other';\n", 0o755)
    box.env["PATH"] = f"{tools}/bin:{box.env['PATH']}"
    profile = rules(box, 'default = "deny"\nallow = ["greet", "mv", "mkdir", "ln"]')
    line = f"""greet; mv ~/tools ~/old; mkdir -p ~/tools/bin
        ln -s {other} ~/tools/bin/greet && greet again"""
    result = hidden(box, line, profile, "--read", tools / "bin", "--read", other)
    assert result.stdout == "real" and "refused `greet again`" in result.stderr


@needs("busybox")
def test_each_applet_of_busybox_is_judged_by_its_own_name(each_box):
    each_box.write("kept")
    line = "busybox rm kept; (exec -a rm busybox kept); busybox ls"
    result = hidden(each_box, line, rules(each_box, 'deny = ["rm"]'))
    assert result.stdout == "kept\n" and result.stderr.count("agent-exec: refused") == 2


def test_a_process_that_cannot_be_inspected_starts_nothing_denied(each_box):
    each_box.write("kept")
    code = """import ctypes
PR_SET_DUMPABLE = 4
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
os.execv('/usr/bin/rm', ['rm', 'kept'])"""
    result = hidden(each_box, python(code), rules(each_box, 'deny = ["rm"]'))
    assert "agent-exec: refused" in result.stderr and (each_box.workspace / "kept").exists()


@pytest.fixture
def threads(each_box, compile_probe):
    """Runs the probe under these rules. Returns its counts of rounds passed, failed and killed."""
    each_box.install(compile_probe("exec_threads"))

    def run(commands, *words):
        result = each_box.run("-p", rules(each_box, commands), "--", "./exec_threads", *words)
        assert result.returncode == 0, result.stderr
        return [int(count) for count in result.stdout.split()[-3:]]

    return run


@pytest.mark.parametrize(
    "swap",
    [
        ("swap", 200, "/usr/bin/touch", "good", "evil"),
        ("swap-path", 200, "/usr/bin/true", "/usr/bin/touch", "evil"),
    ],
    ids=["argument", "path"],
)
def test_a_thread_that_swaps_the_call_never_gets_a_denied_command_to_run(each_box, threads, swap):
    evil = each_box.workspace / "evil"
    killed = 0
    # Only a kill shows that the swap got past the first look, and so that the race was run.
    for _ in range(50):
        killed += threads('deny = ["touch evil"]', *swap)[2]
        assert not evil.exists()
        if killed >= 3:
            break
    assert killed >= 3
    threads('deny = ["touch other"]', *swap)
    assert evil.exists()


@pytest.mark.parametrize(("mode", "rounds"), [("spawn", 25), ("together", 60), ("signals", 5)])
def test_threads_and_signals_neither_hang_nor_fail(threads, mode, rounds):
    assert threads(NO_PUSH, mode, rounds) == [rounds, 0, 0]


def test_a_parallel_build_works(each_box):
    for number in range(12):
        each_box.write(f"f{number}.c", f"int f{number}(void) {{ return {number}; }}\n")
    each_box.write("main.c", "int f7(void); int main(void) { return f7(); }\n")
    each_box.write("Makefile", "main: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    result = each_box.sh("make -s -j8 && ./main", profile=rules(each_box, NO_PUSH))
    assert (result.returncode, result.stderr) == (7, "")


@pytest.mark.parametrize("commands", [NO_PUSH, LISTED])
def test_a_failed_search_of_path_is_silent(each_box, commands):
    result = hidden(
        each_box, "env PATH=/a:/b:/usr/bin cat /dev/null; env absent", rules(each_box, commands)
    )
    assert result.returncode == 127 and "agent-exec" not in result.stderr


def test_bad_calls_get_the_errors_that_the_kernel_gives(each_box):
    each_box.write("plain")
    each_box.write("junk", "junk", 0o755)
    each_box.must("mkfifo -m 755 fifo && ln -s loop loop")
    code = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
def words(*each): return (ctypes.c_char_p * (len(each) + 1))(*each)
paths = [b'plain', b'junk', b'fifo', b'loop', b'.', b'', b'x' * 5000, None]
lists = [8, words(8), words(b'x' * 200000), words(*[b'x' * 99999] * 99)]
calls = [(path, words(b'x')) for path in paths] + [(b'/usr/bin/true', argv) for argv in lists]
for path, argv in calls:
    libc.execv(path, argv); print(ctypes.get_errno(), flush=True)
libc.execv(b'/usr/bin/true', None)
"""
    result = hidden(each_box, python(code), rules(each_box, NO_PUSH))
    assert (result.returncode, result.stdout) == (0, each_box.must(python(code)))


def test_a_long_argument_list_is_judged_to_its_end(each_box):
    line = "/usr/bin/true {1..100000}; echo $?; /usr/bin/true {1..100000} last; echo $?"
    result = hidden(each_box, line, rules(each_box, 'deny = ["true last"]'))
    assert result.stdout == "0\n126\n" and len(result.stderr) < 2000


def test_a_timeout_in_a_storm_of_execs_leaves_nothing(each_box):
    mark = unique_seconds()
    line = f"for i in 1 2 3 4; do while :; do /usr/bin/true {mark}; done & done; wait"
    result = each_box.sh(line, "--timeout", "300ms", profile=rules(each_box, NO_PUSH))
    assert result.returncode == 124 and not processes_with(mark)


@needs("strace")
def test_nothing_runs_where_the_gate_cannot_trace(each_box):
    launcher = each_box.argv("-p", rules(each_box, NO_PUSH), "--", "touch", "ran")
    strace = ["strace", "-o", "/dev/null", "-e", "trace=ptrace"]
    result = each_box.bare([*strace, "-e", "inject=ptrace:error=EPERM", *launcher])
    assert result.returncode == 126 and "forbids ptrace" in result.stderr
    assert not (each_box.workspace / "ran").exists()
    each_box.must([*strace, *launcher])
    assert (each_box.workspace / "ran").exists()


def test_renames_elsewhere_change_no_verdict(each_box):
    """They make the kernel give up on resolving a `..` inside another root."""
    box = each_box
    box.write("lib/deploy.sh", "#!/bin/sh\necho ran\n", 0o755)
    box.must("mkdir bin; ln -s " + "../bin/" * 4 + "../lib/deploy.sh bin/tool")
    renames = (
        "import os\nopen('a', 'w')\nfor _ in range(10**7): os.rename('a', 'b'); os.rename('b', 'a')"
    )
    box.start_bare(["python3", "-c", renames], cwd=box.outside)
    line = "for i in {1..200}; do ./bin/tool; done"
    assert box.must(line).count("ran") == 200
    assert hidden(box, line, rules(box, 'deny = ["./bin/tool"]')).stdout == ""
