"""The pre-check, `check` and `describe`."""

import json
import os

import pytest
from support import REPOSITORY, assert_error
from test_gate import NO_PUSH, REASON, rules

SAMPLES = [
    json.loads(record)["command"]
    for record in (REPOSITORY / "tests/data/agent-commands.jsonl").read_text().splitlines()
]
# The most that the kernel passes as one argument.
LONGEST = 32 * 4096 - 1


def check(box, profile, line):
    result = box.run("check", "--json", "-p", profile, "-c", line)
    answer = json.loads(result.stdout)
    assert result.returncode == (0 if answer["verdict"] == "allow" else 126)
    return answer


def test_a_line_with_a_denied_command_runs_no_part_of_itself(each_box):
    profile = rules(each_box, NO_PUSH)
    summary = each_box.json("touch a && git push", profile=profile)
    denial = {"kind": "command", "subject": "git push", "rule": 'deny "git push"', "reason": REASON}
    assert (summary["status"], summary["exit_code"], summary["denials"]) == (
        "denied",
        126,
        [denial],
    )
    assert check(each_box, profile, "touch a && git push")["denials"] == [denial]
    assert not (each_box.workspace / "a").exists()
    each_box.sh("touch a && git status", profile=profile)
    assert (each_box.workspace / "a").exists()


def test_heredocs_comments_and_quotes_are_data(each_box):
    line = "cat <<'EOF'\ngit push $(git push)\nEOF\necho 'git push' \"git push\" # ; git push"
    result = each_box.sh(line, profile=rules(each_box, NO_PUSH))
    assert (result.stdout, result.stderr) == ("git push $(git push)\ngit push git push\n", "")


def test_check_prints_the_verdict_and_why_and_runs_nothing(box):
    profile = rules(box, f'{NO_PUSH}\nask = ["rm -r"]')
    printed = [
        box.run("check", "-p", profile, *job)
        for job in (["-c", "touch a"], ["-c", "touch a; rm -fr b"], ["--", "git", "push"])
    ]
    assert [(result.returncode, result.stdout) for result in printed] == [
        (0, "allow\n"),
        (126, 'ask\n`rm -fr b` needs approval (ask "rm -r"): a person must agree first\n'),
        (126, f'deny\nrefused `git push` (deny "git push"): {REASON}\n'),
    ]
    assert not (box.workspace / "a").exists()


def test_strict_refuses_shell_syntax_other_programs_and_a_planted_cat(each_box):
    each_box.write("cat", "#!/bin/sh\necho planted\n", 0o755)
    assert_error(each_box.sh("ls | wc", profile="strict"), "`|` needs a shell", status=126)
    assert_error(each_box.sh("rm cat", profile="strict"), "may start: ls, pwd", status=126)
    assert_error(each_box.sh("./cat", profile="strict"), 'default = "deny"', status=126)
    assert each_box.sh("cat cat", profile="strict").stdout.startswith("#!")


@pytest.mark.parametrize(
    ("pattern", "cause"), [("git *", "wildcard"), ("eval", "starts no program")]
)
def test_a_rule_that_could_never_match_is_an_error(box, pattern, cause):
    profile = rules(box, f'deny = ["{pattern}"]')
    for words in (["--", "true"], ["check", "--", "true"], ["describe"]):
        at = words[0] != "--"
        assert_error(
            box.run(*words[:at], "-p", profile, *words[at:]), "commands.deny", pattern, cause
        )


@pytest.mark.caller("plain")
def test_no_sample_line_is_refused_wrongly(box):
    def refused(commands):
        profile = rules(box, commands)
        return [
            denial["subject"] for line in SAMPLES for denial in check(box, profile, line)["denials"]
        ]

    assert refused(
        'deny = ["git push", "rm -r", "find -delete", "EOF", "from", "Fix", "print", "def"]'
    ) == [
        "rm -rf {}",
        "find . -name '*.tmp' -mtime +7 -print -delete",
        "rm -rf reports/old",
        "git push -u origin HEAD",
    ]
    used = """awk cargo cat chmod cp curl cut date df diff du find git grep gzip head jq ls make
        md5sum mkdir mv nl npm nproc pip pytest python python3 rg rm ruff sed sleep sort tail tar
        tee timeout uniq wc xargs zcat ./scripts/run_tests.sh"""
    assert refused(f'default = "deny"\nallow = {used.split()}') == []


HOSTILE = {
    "substitutions": "$(" * 40000 + ")" * 40000,
    "unclosed": "$(" * 60000,
    "groups": "(" * 60000 + ")" * 60000,
    "quotes": '"$(' * 25000 + ')"' * 25000,
    "arithmetic": "$((" * 25000 + "))" * 25000,
    "expansions": "${a:-" * 20000 + "}" * 20000,
    "heredocs": "a <<A " * 20000,
    "pipes": "a|" * 65000 + "a",
    "commands": ";".join(f"a{number}" for number in range(19000)),
    "arguments": "git " + "a " * 65000,
    "wrappers": "env " * 32000,
    "brackets": "[[ " * 43000,
    "cases": "case a in a) " * 10000,
}


@pytest.mark.caller("plain")
@pytest.mark.parametrize("kind", HOSTILE)
@pytest.mark.parametrize(
    "commands", [NO_PUSH, 'default = "deny"'], ids=["deny-rule", "default-deny"]
)
def test_a_hostile_line_gets_an_answer_in_bounded_memory(box, kind, commands):
    line = f"git push; {HOSTILE[kind]}".ljust(LONGEST)
    assert len(line) == LONGEST
    process = box.start("check", "-p", rules(box, commands), "-c", line)
    verdict = process.stdout.read().split()[0]
    _, status, usage = os.wait4(process.pid, 0)
    assert (verdict, os.waitstatus_to_exitcode(status)) in [("allow", 0), ("deny", 126)]
    assert usage.ru_maxrss < 200 * 1024


def test_what_the_parser_gives_up_on_is_left_to_the_gate(each_box):
    profile = rules(each_box, NO_PUSH)
    line = "git push\n" + HOSTILE["unclosed"][:2000]
    assert check(each_box, profile, line)["verdict"] == "allow"
    assert "refused `git push`" in each_box.sh(line, profile=profile).stderr


def test_describe_tells_a_model_what_it_may_do(box):
    strict = box.run("describe", "-p", "strict").stdout
    for fact in [
        "no shell",
        "ls, pwd, whoami",
        f"{box.workspace}, which is read-only",
        "no network",
        "10s",
    ]:
        assert fact in strict
    options = ["--allow-host", "example.com", "--forward", "5432", "--write", box.outside]
    profile = rules(box, f'{NO_PUSH}\nask = ["rm -r"]')
    dev = box.run("describe", "-p", profile, *options, "--state", box.top / "state").stdout
    for fact in [
        "bash",
        f"git push ({REASON})",
        "approval: rm -r",
        "example.com",
        "5432",
        str(box.outside),
    ]:
        assert fact in dev
    assert "/tmp last" in dev and "/tmp last" not in strict
    assert_error(box.run("describe", "--state", box.write("state")), "state")


def test_a_plain_built_in_needs_no_rule_where_a_shell_may_run(each_box):
    listed = rules(each_box, 'default = "deny"\nallow = ["ls"]')
    assert each_box.sh("pwd", profile=listed).stdout == f"{each_box.workspace}\n"
    assert each_box.run("-p", listed, "--", "pwd").returncode == 126


def test_describe_words_what_this_enforcer_gives(each_box):
    each_box.write(".env", "key")
    text = each_box.run("describe", "-p", "dev", "--waive", "protected-paths").stdout
    has_mounts = each_box.enforcer == "namespaces"
    assert ("It cannot open: .env" in text, "$TMPDIR" in text) == (has_mounts, not has_mounts)


def test_each_of_stricts_programs_works(each_box):
    each_box.write("file", "a\n")
    for line in ("ls -l", "pwd", "echo a", "grep a file", "cat", "head", "tail", "wc"):
        assert each_box.sh(line, profile="strict").returncode == 0, line
    if each_box.enforcer == "namespaces" or each_box.bare("whoami").returncode == 0:
        assert each_box.sh("whoami", profile="strict").returncode == 0
