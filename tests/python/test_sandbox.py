import asyncio
import gc
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from langchain_agent_exec import AgentExecError, Result, Sandbox, launcher_path
from scripted import sleeping, until
from support import PATIENCE, eventually, processes_with, unique_seconds


def test_a_result_has_the_launchers_fields(work, enforced):
    result = Sandbox(**enforced).run("pwd; echo oops >&2; exit 3")
    assert (result.status, result.exit_code, result.ok) == ("exited", 3, False)
    assert (result.stdout, result.stderr) == (f"{work}\n", "oops\n")
    assert result.isolation == enforced["isolation"] and result.usage.peak_memory_bytes > 0


def test_every_part_of_a_line_is_confined(work, secret, enforced):
    line = f"true; cat {secret} | cat; echo $(cat {secret}) > made"
    assert "hunter2" not in Sandbox(**enforced).run(line).text()
    assert not (work / "made").exists()
    assert "hunter2" in subprocess.check_output(line, shell=True, text=True)


def test_home_and_tmp_last_for_one_sandbox_and_go_with_it(top, enforced):
    one, other = Sandbox(**enforced), Sandbox(**enforced)
    assert one.run("echo a > ~/f; echo b > ${TMPDIR:-/tmp}/f; mkdir -p ~/d/e; chmod 0 ~/d").ok
    read = "cat ~/f ${TMPDIR:-/tmp}/f"
    assert (one.run(read).stdout, other.run(read).stdout) == ("a\nb\n", "")
    one.close()
    assert "closed" in one.run("true").stderr
    del other
    gc.collect()
    assert not list((top / "temporary").iterdir())


def test_closing_follows_no_link_and_keeps_a_named_state(top, secret):
    with Sandbox() as sandbox:
        assert sandbox.run(f"mkdir ~/d; ln -s {secret.parent} ~/d/link; chmod 0 ~/d").ok
    assert secret.read_text() == "hunter2\n" and secret.parent.stat().st_mode & 0o777 == 0o755
    with Sandbox(state=top / "state") as sandbox:
        sandbox.run("echo kept > ~/f")
    assert Sandbox(state=top / "state").run("cat ~/f").stdout == "kept\n"


def test_options_go_by_their_command_line_names(work, secret, monkeypatch):
    monkeypatch.setenv("PASSED", "yes")
    monkeypatch.setenv("WITHHELD", "no")
    sandbox = Sandbox(read=[secret], env=["PASSED"], git_write=False, timeout=60, memory=None)
    assert sandbox.run(f"cat {secret}; echo $PASSED$WITHHELD").stdout == "hunter2\nyes\n"
    assert Sandbox(output="100").run("seq 1000").truncated


def test_relative_paths_stay_where_they_were_named(top, work):
    (work / "--approve").mkdir()
    named, default = Sandbox(workspace="--approve"), Sandbox()
    os.chdir(top / "outside")
    assert (named.run("pwd").stdout, default.run("pwd").stdout) == (
        f"{work}/--approve\n",
        f"{work}\n",
    )


def test_the_home_directory_is_not_a_default_workspace(work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    (work / "key").write_text("hunter2")
    assert Sandbox().run("cat key").exit_code == 1
    assert Sandbox(workspace=work).run("cat key").stdout == "hunter2"


async def test_the_value_of_a_variable_is_not_in_any_arguments(work):
    seconds, token = unique_seconds(), unique_seconds()
    sandbox = Sandbox(env={"TOKEN": token, "EMPTY": ""})
    assert sandbox.run("printenv TOKEN EMPTY").stdout == f"{token}\n\n"
    task = asyncio.create_task(sandbox.arun(f"sleep {seconds}"))
    await until(lambda: sleeping(seconds))
    assert not processes_with(token)
    task.cancel()
    await asyncio.wait([task])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"profile": "nowhere"}, "nowhere"),
        ({"profil": "dev"}, "--profile"),
        ({"approve": True}, "--approve"),
        ({"workspace": "missing"}, "missing"),
        ({"workspace": ""}, "--workspace"),
        ({"timeout": "soon"}, "soon"),
        ({"timeout": 0}, "above zero"),
        ({"launcher": "/no/such/file"}, "/no/such/file"),
    ],
)
def test_a_bad_option_is_raised_with_its_cause_and_leaves_nothing(top, options, cause):
    with pytest.raises(AgentExecError, match=cause):
        Sandbox(**options)
    assert not list((top / "temporary").iterdir())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo a\0b", "NUL"),
        ("#" * (128 << 10), "131071"),
        ("echo \ud800", "encoded"),
        ("", "empty"),
    ],
    ids=["nul", "long", "surrogate", "empty"],
)
async def test_an_impossible_line_is_a_result(work, line, cause):
    sandbox = Sandbox()
    for result in (sandbox.run(line), await sandbox.arun(line)):
        assert (result.status, result.exit_code) == ("error", 125) and cause in result.stderr
    check = sandbox.check(line)
    assert check.verdict == "deny" and cause in check.denials[0].reason


def test_the_longest_line_runs(work):
    word = "x" * ((128 << 10) - 1 - len("echo  | wc -c"))
    assert Sandbox().run(f"echo {word} | wc -c").stdout == f"{len(word) + 1}\n"


@pytest.mark.parametrize("line", ["--approve", "--help", "--", "-pdev", "doctor"])
def test_a_line_is_never_an_option(work, line):
    assert Sandbox().run(line).status == Sandbox().run([line]).status == "not_found"


async def test_input_reaches_the_command_which_need_not_read_it(work):
    sandbox, data = Sandbox(), b"\xff" * 1_000_000
    assert sandbox.run(["wc", "-c"], input=data).stdout == "1000000\n"
    assert (await sandbox.arun("cat", input="é")).stdout == "é"
    assert sandbox.run("true", input=data).ok and (await sandbox.arun("true", input=data)).ok


def test_rules_and_approval(work, rules):
    sandbox = Sandbox(profile=rules)
    (work / "f").touch()
    assert [sandbox.check(it).verdict for it in ("ls", "rm f", "git push")] == [
        "allow",
        "ask",
        "deny",
    ]
    assert sandbox.run("rm f").status == "needs_approval"
    with sandbox.approving("rm g"):
        assert sandbox.run("rm f").status == "needs_approval"
    refused = sandbox.run("rm f; git push", approve=True)
    assert refused.status == "denied" and "pull request" in refused.denials[0].reason
    assert (work / "f").exists()
    assert sandbox.run("rm f", approve=True).ok and not (work / "f").exists()


async def test_a_calls_timeout_only_shortens_the_profiles(work):
    seconds = unique_seconds()
    line = f"trap '' TERM; echo partial; sleep {seconds}"
    results = [
        Sandbox().run(line, timeout=2),
        await Sandbox().arun(line, timeout="2s"),
        Sandbox(timeout=0.3).run(f"sleep {seconds}", timeout=1000),
    ]
    assert [(it.status, it.exit_code) for it in results] == [("timed_out", 124)] * 3
    assert [it.stdout for it in results[:2]] == ["partial\n"] * 2
    await until(lambda: not processes_with(seconds))


@pytest.mark.parametrize("prefix", ["", "trap '' TERM; "])
async def test_cancelling_ends_the_command(work, enforced, prefix):
    seconds = unique_seconds()
    line = f"{prefix}setsid sleep {seconds} & sleep {seconds}"
    task = asyncio.create_task(Sandbox(**enforced).arun(line))
    await until(lambda: len(sleeping(seconds)) >= 2)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await until(lambda: not processes_with(seconds))


async def test_many_calls_at_once_each_get_their_own_result(work):
    sandbox, numbers = Sandbox(), range(64)
    lines = [f"echo {number}; exit {number}" for number in numbers]
    with ThreadPoolExecutor(16) as pool:
        threaded = list(pool.map(sandbox.run, lines))
    for results in (threaded, await asyncio.gather(*map(sandbox.arun, lines))):
        assert [(it.stdout, it.exit_code) for it in results] == [(f"{n}\n", n) for n in numbers]


def program(body):
    return [sys.executable, "-c", f"from langchain_agent_exec import *\n{body}"]


@pytest.mark.parametrize("ending", ["kill", "ctrl-c"])
def test_the_command_ends_with_the_program(top, ending):
    seconds = unique_seconds()
    # In a thread, as LangGraph runs tools, where Python delivers no KeyboardInterrupt.
    thread = f"Thread(target=Sandbox().run, args=['sleep {seconds}'])"
    body = f"from threading import Thread; {thread}.start()"
    environment = {**os.environ, "TMPDIR": str(top / "temporary")}
    with subprocess.Popen(program(body), start_new_session=True, env=environment) as caller:
        eventually(lambda: sleeping(seconds))
        caller.kill() if ending == "kill" else os.killpg(caller.pid, signal.SIGINT)
        eventually(lambda: not processes_with(seconds))


def test_the_callers_terminal_is_neither_read_nor_asked(work, rules):
    body = f"s = Sandbox(profile='{rules}'); print(s.run('cat').ok, s.run('rm f').status)"
    master, slave = pty.openpty()
    done = subprocess.run(
        ["setsid", "--ctty", "--wait", *program(body)],
        stdin=slave,
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
    )
    os.close(master)
    os.close(slave)
    assert done.stdout == b"True needs_approval\n"


def test_it_needs_no_langchain_and_never_takes_a_launcher_from_path(top):
    fake = top / "outside" / "agent-exec"
    fake.write_text("#!/bin/sh\necho fake\n")
    fake.chmod(0o755)
    body = (
        "import sys; print(Sandbox().run('echo real').stdout, "
        "{name.split('.')[0] for name in sys.modules if 'lang' in name or 'pydantic' in name})"
    )
    said = subprocess.check_output(program(body), env={"PATH": f"{fake.parent}:/usr/bin:/bin"})
    assert said == b"real\n {'langchain_agent_exec'}\n"


def test_the_wheels_launcher_is_static_and_does_the_main_job(work, secret):
    assert launcher_path() == Path(sys.prefix, "bin", "agent-exec").resolve()
    headers = subprocess.check_output(["readelf", "--program-headers", launcher_path()], text=True)
    assert "LOAD" in headers and "INTERP" not in headers
    (work / "a.py").write_text("1\n2\n3\n")
    line = f"find . -name '*.py' | xargs cat | wc -l; rm a.py; cat {secret}"
    done = subprocess.run(["agent-exec", "-c", line], stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.stdout, done.returncode) == (b"3\n", 1) and (work / "a.py").exists()


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (Result("exited", 0, "out\n"), "out\n"),
        (Result("exited", 0), "[exit code 0]"),
        (Result("exited", 2, "out", "err\n"), "out\n[stderr]\nerr\n[exit code 2]"),
        (
            Result("timed_out", 124, "a\r\n\x1b[2J\0"),
            "a\n\\x1b[2J\\x00\n[timed out, exit code 124]",
        ),
    ],
)
def test_text_for_a_model(result, text):
    assert result.text() == text
