"""Everyday tools work under `dev`, and statuses, signals and bytes pass through."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from support import SYSTEM_PATH, needs


def output_of(box, line, *options, **settings):
    result = box.sh(line, *options, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("status", [0, 1, 42, 255])
def test_exit_statuses_pass_through_in_silence(each_box, status):
    result = each_box.sh(f"exit {status}")
    assert (result.returncode, result.stdout, result.stderr) == (status, "", "")


@pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGRTMIN + 1]
)
def test_death_by_a_signal_is_128_plus_its_number(each_box, number):
    assert each_box.sh(f"kill -{int(number)} $$").returncode == 128 + number


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_arrives_once(each_box, name, send):
    code = (
        f"import signal, sys; mask = [signal.SIG{name}]; signal.pthread_sigmask(0, mask)\n"
        "print('ready', flush=True); signal.sigwait(mask); print(signal.sigtimedwait(mask, 0.1))"
    )
    launcher = each_box.start("--", "python3", "-c", code)
    assert launcher.stdout.readline() == "ready\n"
    send(launcher.pid, signal.Signals[f"SIG{name}"])
    assert (launcher.communicate()[0], launcher.returncode) == ("None\n", 0)


def test_an_interrupt_reaches_the_program_behind_a_shell(each_box):
    launcher = each_box.start("-c", "sh -c 'echo ready; exec sleep 200'; echo carried on")
    assert launcher.stdout.readline() == "ready\n"
    launcher.send_signal(signal.SIGINT)
    assert (launcher.communicate()[0], launcher.returncode) == ("", 130)


def test_bytes_pass_through(each_box):
    data = os.urandom(3 << 20)
    result = each_box.sh("tee /dev/fd/3 3>&2", input=data, text=False, **own_pipes(each_box))
    assert result.stdout == data and result.stderr == data


def own_pipes(box):
    """A plain user cannot reopen the pipes that root has made, with or without a sandbox."""

    def hand_over():
        for fd in (0, 1, 2):
            os.fchown(fd, box.uid, -1)
        if os.geteuid() != box.uid:
            os.setgid(box.gid)
            os.setuid(box.uid)

    return {"preexec_fn": hand_over, "user": None, "group": None}


def test_a_closed_reader_ends_the_command_with_sigpipe(each_box):
    launcher = each_box.start("--", "yes")
    launcher.stdout.close()
    assert launcher.wait() == 128 + signal.SIGPIPE


def test_dev_stdout_to_a_pipe(each_box):
    line = f"echo in | {' '.join(each_box.argv('-c'))} 'cat /dev/stdin > /dev/stdout' | cat"
    assert each_box.must(line) == "in\n"


def test_dev_stdout_to_a_file_that_others_write_too(each_box):
    launcher = " ".join(each_box.argv("-c"))
    log = each_box.outside / "log"
    each_box.must(f"umask 077; (echo a; {launcher} 'echo b; echo c >&2'; echo d) > {log} 2>&1")
    each_box.must(f"{launcher} 'echo e >> /dev/stdout' >> {log}")
    assert log.read_text().split() == list("abcde")


def test_a_file_on_stdin_is_shared_with_the_next_reader(each_box):
    each_box.write(each_box.outside / "lines", "a\nb\nc\n")
    line = (
        f"(read x; {' '.join(each_box.argv('-c'))} 'read y; echo got $y'; cat) < ../outside/lines"
    )
    assert each_box.must(line) == "got b\nc\n"


def test_arguments_and_paths_need_not_be_utf8(each_box):
    folder = each_box.mkdir(os.fsdecode(b"caf\xe9"))
    each_box.write(folder / os.fsdecode(b"\xff"), "text")
    where = ("-w", os.fsencode(folder))
    assert each_box.run(*where, "--", "cat", b"\xff").stdout == "text"
    assert each_box.run(*where, "-c", b"cat \xff").stdout == "text"
    assert each_box.run(*where, "-c", b"cat \xff | cat").stdout == "text"


@pytest.mark.parametrize(
    "line",
    [
        "printf '%s|' \"a  b\" 'c\"d' e\\ f '' '!x'",
        "cat <<'EOF'\n$(not run) `nor this` \\n\nEOF",
        "for i in {1..3}; do echo $((i * 2)); done | tac",
        "diff <(echo a) <(echo a) && echo same",
        "A=1 printenv A",
        "cd /usr && pwd",
        "echo one # a comment",
        "-x 2>/dev/null; echo $?",
        "echo -e 'a\\tb'",
    ],
)
def test_a_line_means_what_it_means_to_bash(each_box, line):
    assert output_of(each_box, line) == each_box.must(["bash", "-c", "--", line])


def test_a_script_without_an_interpreter_line_runs(each_box):
    each_box.write("script", "echo ran $1", 0o755)
    assert output_of(each_box, "./script well") == "ran well\n"


@needs("cc", "make")
def test_a_parallel_c_build(each_box):
    each_box.write(
        "main.c", '#include <stdio.h>\nint two(void);\nint main() { printf("%d", two()); }'
    )
    each_box.write("two.c", "int two(void) { return 2; }")
    each_box.write("Makefile", "main: main.o two.o\n")
    assert output_of(each_box, "make -sj2 && ./main") == "2"


def test_archives_keep_modes_and_times(each_box):
    each_box.write("a/tool", "x", 0o750)
    line = "ln -s tool a/link; touch -hd @1000 a/*; tar cf t a; mkdir b; tar xpf t -C b; cp -a b/a c; stat -c '%a %Y' c/*"
    assert output_of(each_box, line) == "777 1000\n750 1000\n"


def link_tree(source, target):
    """A cheap copy of an installed toolchain, for a home directory that a test has made."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if subprocess.run(["cp", "-al", source, target], capture_output=True).returncode:
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(source, target, symlinks=True)


@pytest.mark.toolchains
@pytest.mark.skipif(not shutil.which("rustup"), reason="rustup is not installed")
def test_cargo_with_rustup_and_a_cached_dependency(each_box):
    box = each_box
    cargo = Path(os.environ.get("CARGO_HOME", Path.home() / ".cargo"))
    sysroot = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    for part in ("bin", "lib"):
        link_tree(sysroot / part, box.home / ".rustup/toolchains" / sysroot.name / part)
    box.write(
        box.home / ".rustup/settings.toml",
        f'version = "12"\ndefault_toolchain = "{sysroot.name}"\n',
    )
    box.mkdir(box.home / ".rustup/update-hashes")
    link_tree(cargo / "bin", box.home / ".cargo/bin")
    # This project's own build has fetched the crate.
    for found in [*cargo.glob("registry/index/*"), *cargo.glob("registry/*/*/shell-words-*")]:
        copy = box.mkdir(box.home / ".cargo" / found.relative_to(cargo).parent) / found.name
        (shutil.copytree if found.is_dir() else shutil.copy)(found, copy)
    subprocess.run(
        ["chown", "-R", f"{box.uid}:{box.gid}", box.home / ".cargo/registry"], check=True
    )
    if (cargo / "config.toml").exists():
        shutil.copy(cargo / "config.toml", box.home / ".cargo")
    box.write(box.home / ".cargo/credentials.toml", 'token = "hunter2"')
    box.write(
        "Cargo.toml",
        '[package]\nname = "small"\nedition = "2021"\n[dependencies]\nshell-words = "1"\n',
    )
    box.write(
        "src/lib.rs",
        '#[test]\nfn splits() { assert_eq!(shell_words::split("a b").unwrap().len(), 2) }',
    )
    path = {"PATH": f"{box.home}/.cargo/bin:{SYSTEM_PATH}"}
    assert "1 passed" in output_of(box, "cargo test --offline --lib", env=path)
    assert box.sh(f"cat {box.home}/.cargo/credentials.toml", env=path).stdout == ""
    assert box.sh(f"touch {box.home}/.cargo/bin/planted", env=path).returncode != 0


def test_a_version_managers_shims_and_a_virtualenv(each_box):
    box = each_box
    # The shape of pyenv: a shim that finds its interpreter through a variable.
    box.write(
        box.home / ".pyenv/shims/tool", '#!/bin/sh\nexec "$PYENV_ROOT/versions/1/bin/tool"', 0o755
    )
    box.write(box.home / ".pyenv/versions/1/bin/tool", "#!/bin/sh\necho managed", 0o755)
    box.must(["python3", "-m", "venv", "--without-pip", box.outside / "venv"])
    box.write(
        next(box.outside.glob("venv/lib/*/site-packages")) / "installed.py", "print('imported')"
    )
    box.write(box.outside / "venv/pip.conf", "hunter2")
    path = {"PATH": f"{box.outside}/venv/bin:{box.home}/.pyenv/shims:{SYSTEM_PATH}"}
    line = f"tool && python -m installed && ! cat {box.outside}/venv/pip.conf"
    assert output_of(box, line, env=path) == "managed\nimported\n"


def test_pytest_in_a_virtualenv_of_the_workspace(each_box):
    each_box.write(
        "test_it.py", "def test_it(tmp_path, capfd):\n    (tmp_path / 'f').write_text('x')\n"
    )
    for package in Path(pytest.__file__).parent.parent.iterdir():
        if package.name.replace("-", ".").split(".")[0] in (
            "pytest",
            "_pytest",
            "pluggy",
            "iniconfig",
            "packaging",
            "pygments",
            "py",
            "attr",
        ):
            link_tree(package, each_box.workspace / "packages" / package.name)
    line = "python3 -m venv --without-pip .venv && . .venv/bin/activate && PYTHONPATH=packages python -m pytest test_it.py"
    assert "1 passed" in output_of(each_box, line)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(each_box, method):
    each_box.write(
        "pool.py",
        "import multiprocessing\nfrom multiprocessing import shared_memory\n"
        "if __name__ == '__main__':\n"
        "    memory = shared_memory.SharedMemory(create=True, size=4096); memory.close(); memory.unlink()\n"
        f"    with multiprocessing.get_context('{method}').Pool(2) as pool: print(pool.map(abs, [-1, -2]))\n",
    )
    assert output_of(each_box, "python3 pool.py") == "[1, 2]\n"


def test_asyncio_with_threads_and_subprocesses(each_box):
    each_box.write(
        "tasks.py",
        "import asyncio\nasync def main():\n"
        "    child = await asyncio.create_subprocess_exec('sleep', '200'); child.terminate()\n"
        "    print(await child.wait(), await asyncio.to_thread(len, 'ab'))\nasyncio.run(main())\n",
    )
    assert output_of(each_box, "python3 tasks.py") == "-15 2\n"


def test_jobs_and_timeout_signal_their_own_processes(each_box):
    line = "sleep 200 & kill $!; wait $!; echo $?; timeout 0.1 sleep 200; echo $?; nice -n 5 nice"
    assert output_of(each_box, line).split()[:2] == ["143", "124"]


@needs("node")
def test_node(each_box):
    code = "console.log(require('child_process').execSync('echo hi').toString().trim(), process.memoryUsage().rss > 0)"
    assert each_box.run("--", "node", "-e", code).stdout == "hi true\n"


@pytest.mark.toolchains
@needs("java")
@pytest.mark.parametrize("profile", ["readonly", "dev"])
def test_java(each_box, profile):
    each_box.write(
        "Hi.java", "class Hi { public static void main(String[] a) { System.out.print(6 * 7); } }"
    )
    assert output_of(each_box, "java Hi.java", profile=profile) == "42"


@pytest.mark.toolchains
@needs("go")
@pytest.mark.parametrize("profile", ["readonly", "dev"])
def test_go(each_box, profile):
    each_box.write(
        "hi.go", 'package main\nimport "os"\nfunc main() { os.Stdout.WriteString("hi") }'
    )
    assert output_of(each_box, "go run hi.go", profile=profile) == "hi"


@pytest.mark.parametrize(
    "address", ["('localhost', 0)", "(socket.gethostname(), 0)", "'own.sock'", "'/tmp/own.sock'"]
)
def test_servers_of_its_own(box, address):
    family = "socket.AF_UNIX" if "sock'" in address else "socket.AF_INET"
    box.write(
        "serve.py",
        f"import socket\nserver = socket.socket({family}); server.bind({address}); server.listen()\n"
        f"client = socket.socket({family}); client.connect(server.getsockname()); client.send(b'hi')\n"
        "print(server.accept()[0].recv(2))",
    )
    assert output_of(box, "python3 serve.py") == "b'hi'\n"


def test_a_standard_dev_and_terminals_of_its_own(box):
    line = "head -qc1 /dev/zero /dev/urandom /dev/random | wc -c; ! echo > /dev/full; touch /dev/shm/x /var/tmp/y; nproc"
    assert output_of(box, line).split() == ["3", box.must("nproc").strip()]
    assert (
        output_of(box, "python3 -c 'import os; print(os.ttyname(os.openpty()[1]))'")
        == "/dev/pts/0\n"
    )


def test_a_workspace_on_a_mount_with_locked_flags(box):
    # /dev/shm is usually nosuid and nodev, flags that a remount in a user namespace may not drop.
    folder = box.mkdir(Path("/dev/shm") / box.top.name)
    try:
        box.write(folder / "file", "text")
        assert output_of(box, "cat file", profile="readonly", cwd=folder) == "text"
    finally:
        shutil.rmtree(folder)
