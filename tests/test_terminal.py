"""An operator's terminal, on real pseudo-terminals."""

import os
import shlex
import signal
import termios

import pytest
from support import eventually, needs

BASH = ["bash", "--norc", "-i"]


def inner_shell(box):
    return box.terminal(box.argv("-p", "dev", "--env", "PS1=inner$ ", "--", *BASH))


def run_sleeper(screen, line):
    screen.type(line + "\n")
    screen.expect("asleep\r")


SLEEPER = "sh -c 'echo as\"\"leep; exec sleep 200'"


def test_a_shell_has_its_own_terminal_and_job_control(each_box):
    with inner_shell(each_box) as screen:
        assert "job control" not in screen.expect("inner$ ")
        screen.type("stat -Lc 'is %d:%i.' /dev/stdin\n")
        outer = os.fstat(screen.slave)
        assert f"is {outer.st_dev}:{outer.st_ino}." not in screen.expect("inner$ ")
        run_sleeper(screen, SLEEPER)
        screen.type("\x1a")
        screen.expect("Stopped")
        screen.type("bg; kill %1; wait $!; echo status $?\n")
        screen.expect("status 143")
        run_sleeper(screen, SLEEPER)
        screen.type("\x03")
        screen.expect("inner$ ")
        screen.type("exit\n")
        assert screen.process.wait() == 130
        assert screen.settings() == screen.first_settings


def test_resizing_reaches_the_command(each_box):
    line = "trap 'stty size' WINCH; stty size; while :; do sleep 0.05; done"
    with each_box.terminal(each_box.argv("-c", line)) as screen:
        screen.expect("24 80")
        screen.resize(50, 132)
        screen.expect("50 132")


@pytest.mark.parametrize("ending", ["exit", "timeout", "term", "hup", "killed inside"])
def test_the_terminal_is_restored_on_every_ending(each_box, ending):
    last = {"exit": "exit", "killed inside": "kill -9 $$"}.get(ending, "sleep 200")
    timeout = "3" if ending == "timeout" else "100"
    line = f"stty raw -echo; echo ready; read -n1 x; {last}"
    with each_box.terminal(each_box.argv("--timeout", timeout, "-c", line)) as screen:
        screen.expect("ready")
        assert screen.settings() != screen.first_settings
        screen.type("x")
        if ending in ("term", "hup"):
            screen.process.send_signal(signal.Signals[f"SIG{ending.upper()}"])
        screen.process.wait()
        assert screen.settings() == screen.first_settings


@pytest.mark.parametrize("redirection", ["", "| cat"])
def test_ctrl_z_returns_to_the_callers_shell_and_fg_resumes(each_box, redirection):
    launcher = shlex.join(each_box.argv("--", "sh", "-c", 'echo as""leep; read x; echo got-$x'))
    with each_box.terminal(BASH) as screen:
        run_sleeper(screen, f"{launcher} {redirection}")
        screen.type("\x1a")
        screen.expect("Stopped")
        screen.expect("outer$ ")
        screen.type("fg\n")
        screen.expect("got-$x")
        screen.type("keys\r")
        screen.expect("got-keys")


def test_ctrl_c_in_a_pipeline(each_box):
    with each_box.terminal(BASH) as screen:
        run_sleeper(screen, shlex.join(each_box.argv("-c", SLEEPER)) + " | cat")
        screen.type("\x03")
        screen.expect("outer$ ")
        screen.type("echo status ${PIPESTATUS[0]}\n")
        screen.expect("status 130")


def test_typed_lines_and_end_of_file_reach_a_redirected_command(each_box):
    with each_box.terminal(each_box.argv("--", "cat"), stdout=-1) as screen:
        screen.type("one\rtwo\r\x04")
        assert screen.process.communicate()[0] == "one\ntwo\n"
        os.write(screen.slave, b"end")
        assert screen.expect("end") == "one\r\ntwo\r\n"


def test_keys_are_not_read_unless_stdin_is_the_terminal(each_box):
    line = "echo ready; read -t 1 x < /dev/tty; echo got-$x."
    with each_box.terminal(each_box.argv("-c", line), stdin=-3) as screen:
        screen.expect("ready")
        screen.type("secret\r")
        screen.expect("got-.")
        assert os.read(screen.slave, 100) == b"secret\n"


def test_a_background_job_leaves_the_terminal_alone(each_box):
    with each_box.terminal(BASH) as screen:
        screen.type(
            shlex.join(each_box.argv("-c", "echo $((6 * 7))")) + " & wait $!; echo status $?\n"
        )
        screen.expect("42")
        screen.expect("status 0")


def test_all_output_is_shown(each_box):
    with each_box.terminal(each_box.argv("--", "seq", "30000")) as screen:
        assert screen.expect("30000\r\n").split() == [str(number) for number in range(1, 30000)]


@needs("vim")
def test_vim(each_box):
    with each_box.terminal(each_box.argv("-p", "dev", "--", "vim", "-u", "NONE", "note")) as screen:
        screen.expect("~")
        screen.type("ihello\x1b:wq\r")
        screen.expect("written")
        assert screen.process.wait() == 0
    assert (each_box.workspace / "note").read_text() == "hello\n"


@needs("less")
def test_less_inside_and_further_down_a_pipeline(each_box):
    each_box.write("numbers", "".join(f"line-{number}.\n" for number in range(500)))
    inside = each_box.argv("--", "less", "numbers")
    downstream = [
        "bash",
        "-c",
        shlex.join(each_box.argv("-c", "cat numbers; sleep 200")) + " | less",
    ]
    for words in (inside, downstream):
        with each_box.terminal(words) as screen:
            screen.expect("line-20.")
            eventually(lambda screen=screen: not screen.settings()[3] & termios.ICANON)
            screen.type(" ")
            screen.expect("line-40.")
            os.killpg(screen.process.pid, signal.SIGKILL)


@pytest.mark.parametrize("redirection", ["", "< /dev/null"])
def test_ctrl_c_stops_the_calling_script_too(each_box, redirection):
    script = f"{shlex.join(each_box.argv('-c', SLEEPER))} {redirection}; touch carried-on"
    with each_box.terminal(["bash", "-c", script]) as screen:
        screen.expect("asleep")
        screen.type("\x03")
        assert screen.process.wait() == -signal.SIGINT
    assert os.listdir(each_box.workspace) == []
