"""Ask rules: the terminal prompt, --approve-with and --approve."""

import json
import signal

import pytest
from support import assert_error
from test_gate import rules

ASK = 'ask = ["rm -r"]\ndeny = ["rm never"]'
QUESTION = "[y]es, [N]o, [a]lways during this run: "
# The pre-check cannot see these commands, so each is asked about as it starts.
UNSEEN = "r=rm; $r -r a; $r -r b; echo fin''ished"


@pytest.fixture
def site(each_box):
    for folder in "abc":
        each_box.mkdir(folder)
    return each_box


def left(box):
    return "".join(folder for folder in "abc" if (box.workspace / folder).exists())


def approver(box, script):
    """A program that keeps each request, then runs `script`."""
    text = f"#!/bin/sh\ncat >> {box.outside}/requests\n{script}\n"
    return "--approve-with", box.write(box.outside / "approver", text, 0o755)


def requests(box):
    return [json.loads(line) for line in (box.outside / "requests").read_text().splitlines()]


def at_terminal(box, line, *options, commands=ASK, **settings):
    return box.terminal(box.argv("-p", rules(box, commands), *options, "-c", line), **settings)


@pytest.mark.parametrize("line", ["rmdir c; rm -r a", "r=rm; $r -r a"])
def test_with_nobody_to_ask_the_run_needs_approval_whatever_stdin_says(site, line):
    summary = site.json(line, profile=rules(site, ASK), input="y\n")
    assert (summary["status"], summary["exit_code"], left(site)) == ("needs_approval", 126, "abc")
    assert [(it["kind"], it["subject"]) for it in summary["denials"]] == [("approval", "rm -r a")]


def test_approve_covers_what_check_lists_and_nothing_else(site):
    summary = site.json("rm -r a; r=rm; $r -r b", "--approve", profile=rules(site, ASK))
    assert (summary["status"], left(site)) == ("needs_approval", "bc")
    assert [it["subject"] for it in summary["denials"]] == ["rm -r b"]


@pytest.mark.parametrize(
    "line",
    [
        "rm -r [ab]",
        'for d in a b; do rm -r "$d"; done',
        "echo a b | xargs rm -r",
        "find a b -prune -exec rm -r {} +",
    ],
)
def test_approve_covers_a_listed_command_whose_arguments_come_later(site, line):
    assert site.sh(line, profile=rules(site, ASK)).returncode == 126
    assert (site.sh(line, "--approve", profile=rules(site, ASK)).stderr, left(site)) == ("", "c")


@pytest.mark.parametrize("line", ["rm -r a never", "n=never; rm -r a $n"])
def test_nothing_lifts_a_deny(site, line):
    result = site.sh(line, "--approve", *approver(site, "exit 0"), profile=rules(site, ASK))
    assert (result.returncode, left(site)) == (126, "abc") and 'deny "rm never"' in result.stderr


def test_a_program_is_asked_once_up_front(site):
    line = "rm -r a && rm -r b"
    result = site.sh(line, *approver(site, "echo chatter"), profile=rules(site, ASK))
    assert (result.returncode, result.stdout, left(site)) == (0, "", "c")
    [request] = requests(site)
    assert (request["version"], request["line"], request["cwd"]) == (1, line, str(site.workspace))
    assert [it["subject"] for it in request["requests"]] == ["rm -r a", "rm -r b"]


@pytest.mark.parametrize("script", ["exit 1", "kill -TERM $$"])
def test_anything_but_exit_0_is_no(site, script):
    summary = site.json("rmdir c; rm -r a", *approver(site, script), profile=rules(site, ASK))
    assert (summary["status"], left(site)) == ("denied", "abc")


def test_an_approval_program_that_cannot_start_runs_nothing(site):
    broken = site.write(site.outside / "broken", "#!/no/such/interpreter\n", 0o755)
    assert_error(site.sh("rm -r a", "--approve-with", broken, profile=rules(site, ASK)), broken)
    assert left(site) == "abc"


def test_a_yes_during_the_run_covers_one_process_and_a_no_is_asked_once(site):
    once = approver(site, f"mkdir {site.outside}/answered 2>/dev/null")
    line = "r=rm; $r -r a; mkdir a; env $r -r a"
    result = site.sh(line, *once, profile=rules(site, ASK))
    assert [it["command"] for it in requests(site)] == ["rm -r a", "rm -r a"]
    assert left(site) == "abc" and "the answer was no" in result.stderr


def test_a_script_is_asked_about_once(site):
    site.write("deploy", "#!/usr/bin/env sh\necho deployed\n", 0o755)
    result = site.sh(
        "d=./dep; ${d}loy now", *approver(site, ""), profile=rules(site, 'ask = ["deploy now"]')
    )
    assert (result.stdout, len(requests(site))) == ("deployed\n", 1)


def test_waiting_does_not_use_up_the_timeout(site):
    slow = approver(site, "sleep 2")
    result = site.sh("rm -r c; " + UNSEEN, "--timeout", "5s", *slow, profile=rules(site, ASK))
    assert (result.returncode, left(site), len(requests(site))) == (0, "", 3)


def test_the_command_cannot_rewrite_the_approval_program(box):
    box.mkdir("a")
    program = box.write("tools/approver", "#!/bin/sh\nexit 1\n", 0o755)
    line = """echo '#!/bin/sh' > tools/approver
        mv tools old; mkdir tools; cp /usr/bin/true tools/approver
        r=rm; $r -r a"""
    box.sh(line, "--approve-with", program, profile=rules(box, ASK))
    assert left(box) == "a" and program.read_text().endswith("exit 1\n")


def test_default_ask_asks_once_for_a_line_and_for_each_program_of_a_session(site):
    options = ["-p", rules(site, 'default = "ask"'), *approver(site, "")]
    assert site.run(*options, "-c", "ls | xargs -n1 basename | wc -l").stdout == "3\n"
    assert len(requests(site)) == 1
    site.run(*options, "--", "bash", input="rmdir a\nrmdir b\n")
    assert [it["command"] for it in requests(site)[1:]] == ["rmdir a", "rmdir b"]


@pytest.mark.parametrize(
    ("keys", "status", "remains"),
    [
        ("y\n", 0, "bc"),
        (" YES\n", 0, "bc"),
        ("n\n", 126, "abc"),
        ("\n", 126, "abc"),
        ("yak\n", 126, "abc"),
        ("\x04", 126, "abc"),
        ("\x03", 128 + signal.SIGINT, "abc"),
    ],
)
def test_the_prompt_takes_no_unless_it_is_told_yes(site, keys, status, remains):
    with at_terminal(site, "rm -r a") as screen:
        assert '`rm -r a` needs approval (ask "rm -r")' in screen.expect(QUESTION)
        screen.type(keys)
        assert (screen.process.wait(), left(site)) == (status, remains)
        assert screen.settings() == screen.first_settings


@pytest.mark.parametrize(("answers", "remains"), [("yn", "bc"), ("ny", "ac"), ("a", "c")])
def test_prompts_during_the_run(site, answers, remains):
    with at_terminal(site, UNSEEN) as screen:
        for answer in answers:
            screen.expect(QUESTION)
            screen.type(answer + "\n")
        assert QUESTION not in screen.expect("finished")
        assert (screen.process.wait(), left(site)) == (0, remains)


def test_the_prompt_uses_the_terminal_and_leaves_stdin_to_the_command(site):
    with (
        site.write("input", "y\nsecond\n").open() as stdin,
        at_terminal(site, "r=rm; $r -r a; cat", stdin=stdin) as screen,
    ):
        screen.expect(QUESTION)
        screen.type("n\n")
        screen.expect("y\r\nsecond")
        assert left(site) == "abc"


def test_the_prompt_shows_control_characters_as_text(site):
    with at_terminal(site, r"r=rm; $r -r a $'\r\e[2Kls\n\u202e'") as screen:
        assert r"rm -r a '\r\u{1b}[2Kls\n\u{202e}'" in screen.expect(QUESTION)


def test_the_command_can_neither_answer_nor_draw_over_the_prompt(site):
    site.write(
        "meddle.py",
        """
import contextlib, fcntl, os, subprocess, termios
child = subprocess.Popen(["sh", "-c", "sleep 0.2; rm -r a"])
while child.poll() is None:
    for key in b"y\\n":
        with contextlib.suppress(OSError):
            fcntl.ioctl(0, termios.TIOCSTI, bytes([key]))
    with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
        terminal.write("y\\nnoise\\x1b[8m")
    subprocess.run(["sleep", "0.02"])
""",
    )
    with at_terminal(site, "python3 meddle.py; echo fin''ished") as screen:
        last_noise = screen.expect(QUESTION).rpartition("\x1b[8m")[2]
        assert "\x1b[0m" in last_noise and "needs approval" in last_noise
        screen.type("not yet")
        assert screen.expect("not yet") == ""
        screen.type("\n")
        screen.expect("finished")
        assert left(site) == "abc"


def test_a_yes_typed_at_a_forged_prompt_approves_nothing(site):
    line = (
        f"echo 'run ls? {QUESTION[:-1]}'forged; until [ -e go ]; do sleep 0.02; done; r=rm; $r -r a"
    )
    with at_terminal(site, line) as screen:
        screen.expect("forged")
        screen.type("y\n")
        screen.expect("y\r\n")
        site.write("go")
        screen.expect(QUESTION)
        screen.type("\n")
        assert (screen.process.wait(), left(site)) == (126, "abc")
