"""The audit log."""

import json
import os
import resource
import stat
from collections import Counter

import pytest
from support import assert_error
from test_gate import NO_PUSH, rules


def records(log):
    return [json.loads(line) for line in log.read_text("ascii").splitlines()]


def test_the_log_has_the_start_each_exec_each_approval_and_the_outcome(each_box):
    log = each_box.outside / "log"
    each_box.mkdir("a")
    profile = rules(each_box, f'{NO_PUSH}\nask = ["rm -r"]')
    line = "rm -r a; g=git; env $g push; exit 3"
    each_box.sh(line, "--audit", log, "--approve", profile=profile, umask=0)
    start, approval, *execs, denial, outcome = found = records(log)
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert len({(it["version"], it["run"]) for it in found}) == start["version"] == 1
    assert (start["event"], start["command"], start["workspace"]) == (
        "start",
        line,
        str(each_box.workspace),
    )
    assert (approval["subject"], approval["answer"], approval["by"]) == (
        "rm -r a",
        "yes",
        "--approve",
    )
    assert [(it["argv"][1:], it["verdict"], it["started"]) for it in execs] == [
        (["-c", "--", line], "allow", True),
        (["-r", "a"], "ask", True),
        (["git", "push"], "allow", True),
        (["push"], "deny", False),
    ]
    assert (
        execs[1]["program"].endswith("/bin/rm")
        and execs[3]["rule"] == denial["rule"] == 'deny "git push"'
    )
    assert (outcome["event"], outcome["status"], outcome["exit_code"]) == ("outcome", "exited", 3)


def test_the_profile_key_logs_a_line_that_never_ran(each_box):
    log = each_box.outside / "log"
    each_box.sh("git push", profile=each_box.profile(f'audit = "{log}"\n[commands]\n{NO_PUSH}'))
    assert [it["event"] for it in records(log)] == ["start", "denial", "outcome"]
    assert records(log)[-1]["status"] == "denied"


def test_concurrent_runs_write_whole_lines(each_box):
    log = each_box.outside / "log"
    line = "for i in {1..20}; do /usr/bin/true {1..3000}; done"
    runs = [each_box.start("--audit", log, "-c", line) for _ in range(8)]
    assert [run.wait() for run in runs] == [0] * 8
    assert list(Counter(it["run"] for it in records(log)).values()) == [23] * 8


def test_no_environment_value_is_logged(each_box):
    log = each_box.outside / "log"
    line = '/usr/bin/echo "Bearer $TOKEN"; g=git; $g push "$TOKEN"'
    options = ["--audit", log, "--env", "TOKEN", "--env", "UNUSED=swordfish"]
    result = each_box.sh(
        line, *options, profile=rules(each_box, NO_PUSH), env={"TOKEN": "it's\thunter2"}
    )
    assert result.stdout == "Bearer it's\thunter2\n"
    text = log.read_text()
    assert "hunter2" not in text and "swordfish" not in text and "Bearer ${TOKEN}" in text


def test_a_value_that_the_caller_wrote_into_the_command_is_not_logged(box):
    log = box.outside / "log"
    options = ["--audit", log, "--env", "TOKEN=hunter2"]
    box.sh("git push hunter2", *options, profile=rules(box, NO_PUSH))
    assert "hunter2" not in log.read_text() and log.read_text().count("git push ${TOKEN}") == 2


def test_hostile_arguments_stay_inside_one_record(each_box):
    log = each_box.outside / "log"
    argument = '\n{"event": "outcome"}\n\x1b[2J\x9b\u202e\U0001f600'
    each_box.run("--audit", log, "--", "true", argument, b"\xff")
    assert records(log)[1]["argv"] == ["true", argument, "\ufffd"]
    assert log.read_text().replace("\n", "").isprintable() and len(records(log)) == 3


def test_a_log_in_the_workspace_is_out_of_the_commands_reach(box):
    log = box.mkdir("logs") / "log"
    attempts = [
        "cat logs/log",
        "echo x >> logs/log",
        "rm -f logs/log",
        "mv logs old",
        "ln logs/log link",
    ]
    result = box.sh("; ".join(f"{it} && echo reached" for it in attempts), "--audit", log)
    assert result.stdout == "" and records(log)[-1]["event"] == "outcome"
    assert box.sh(attempts[0]).stdout.startswith('{"version":1')


@pytest.mark.parametrize(
    ("plant", "path", "cause"),
    [
        ("true", "absent/log", "absent"),
        ("mkdir log", "log", "log"),
        ("mkfifo log", "log", "not a regular file"),
        ("ln -s ../outside/victim log", "log", "link"),
        ("ln -s ../outside/new log", "log", "log"),
        ("ln -s ../outside logs", "logs/new", "link"),
        ("ln ../outside/victim log", "log", "hard link"),
        ("echo notes > log", "log", "holds something else"),
    ],
)
def test_nothing_runs_without_a_usable_log(box, plant, path, cause):
    victim = box.write(box.outside / "victim")
    box.must(plant)
    assert_error(box.sh("touch ran", "--audit", path), cause)
    assert not (box.workspace / "ran").exists()
    assert os.listdir(box.outside) == ["victim"] and victim.read_text() == ""


def test_a_log_that_fills_up_ends_the_run_and_stays_whole(each_box):
    log = each_box.outside / "log"

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    line = "for i in {1..100}; do touch $i; done"
    result = each_box.sh(line, "--audit", log, preexec_fn=limit_file_size)
    assert result.returncode == 125 and "cannot write the audit log" in result.stderr
    logged = [it["argv"][1] for it in records(log)[2:]]
    assert logged and set(os.listdir(each_box.workspace)) <= set(logged)


def test_a_value_that_a_long_refusal_cuts_in_two_is_not_logged(box):
    log = box.outside / "log"
    options = ["--audit", log, "--env", "TOKEN=" + "hunter2" * 300]
    box.sh('a=git; $a push "$TOKEN"; $a push ./...', *options, profile=rules(box, NO_PUSH))
    assert "hunter" not in log.read_text()
    assert '"git push ${TOKEN}..."' in log.read_text() and '"git push ./..."' in log.read_text()
