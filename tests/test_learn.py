"""`learn` prints a profile under which the same line runs, and little else."""

import json
import tomllib

import pytest
from support import needs
from test_gate import NO_PUSH, rules


def learn(box, line, *options, profile="dev"):
    result = box.run("learn", "-p", profile, *options, "-c", line)
    assert result.returncode == 0, result.stderr
    return result, box.write(box.outside / "learned.toml", result.stdout)


@needs("git")
def test_the_profile_lists_what_started_and_nothing_else(each_box):
    line = "echo a | gzip | zcat | xargs basename; git version >/dev/null; absent 2>&- || :"
    result, learned = learn(each_box, line)
    assert result.stderr == "a\n"
    assert tomllib.loads(result.stdout)["commands"] == {
        "default": "deny",
        "allow": ["basename", "git version", "gzip", "xargs", "zcat"],
    }
    assert each_box.sh(line.partition("; absent")[0], profile=learned).stdout == "a\n"
    assert each_box.sh("git status", profile=learned).returncode == 126


@needs("cc", "make")
@pytest.mark.parametrize(
    "line",
    [
        "make -B -s hello && ./hello",
        "./script",
        "sh script",
        "cd folder && ../script",
        "'./odd name'",
    ],
)
def test_the_line_runs_under_its_learned_profile(each_box, line):
    each_box.write("hello.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n')
    for name in ("script", "odd name"):
        each_box.write(name, "#!/usr/bin/env sh\nbasename /hello\n", 0o755)
    each_box.mkdir("folder")
    result = each_box.sh(line, profile=learn(each_box, line)[1])
    assert (result.stdout, result.stderr) == ("hello\n", "")


def test_learning_is_confined_and_keeps_deny_rules(each_box):
    secret = each_box.write(each_box.outside / "secret", "hunter2")
    line = f"cat {secret}; g=git; $g push; :"
    result, learned = learn(each_box, line, profile=f"../{rules(each_box, NO_PUSH).name}")
    assert "hunter2" not in result.stderr and "refused `git push`" in result.stderr
    assert tomllib.loads(result.stdout)["commands"]["allow"] == ["cat"]
    assert (
        'deny "git push"'
        in each_box.sh("git push", profile=learned, cwd=each_box.mkdir("a")).stderr
    )


def test_grants_from_the_command_line_carry_over_but_not_values(each_box):
    data = each_box.write(each_box.top / "data/file", "text\n")
    line = f"cat {data}; printenv TOKEN"
    result, learned = learn(each_box, line, "--read", data.parent, "--env", "TOKEN=hunter2")
    assert "hunter2" not in result.stdout
    assert each_box.sh(line, profile=learned, env={"TOKEN": "new"}).stdout == "text\nnew\n"


def test_json_holds_the_result_and_the_profile(each_box):
    summary = json.loads(learn(each_box, "basename /a", "--json", profile="strict")[0].stdout)
    assert (summary["status"], summary["stdout"]) == ("exited", "a\n")
    assert tomllib.loads(summary["profile"])["commands"]["allow"] == ["basename"]


def test_no_profile_is_printed_when_nothing_ran(box):
    result = box.run("learn", "-p", "absent", "--", "true")
    assert (result.returncode, result.stdout) == (125, "")


def test_what_a_profile_cannot_hold_is_named(box):
    line = "cp /usr/bin/true /tmp/only-inside && /tmp/only-inside"
    result, _ = learn(box, line, "--env", "A=1", "--timeout", "1m")
    assert tomllib.loads(result.stdout)["commands"]["allow"] == ["cp"]
    assert "# No rule can allow /tmp/only-inside" in result.stdout
    assert "again: the values of --env, --timeout." in result.stdout
