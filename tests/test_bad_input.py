"""Bad input gets one message with the cause and the fix, the documented status, and runs nothing."""

import json
import os

import pytest
from support import assert_error


@pytest.mark.parametrize(
    ("words", "fragment"),
    [
        (["-p", "deev", "--", "echo"], "strict, readonly, dev"),
        (["-p", "missing.toml", "--", "echo"], "missing.toml"),
        (["-w", "/no/such", "--", "echo"], "--workspace"),
        (["-w", "/etc/passwd", "--", "echo"], "not a folder"),
        (["--read", "/no/such", "--", "echo"], "/no/such"),
        (["--read", "/", "--", "echo"], "name the folders"),
        (["--write", "/proc/sys", "--", "echo"], "/proc of its own"),
        (["-c", "echo 'open"], "unclosed quote"),
        (["-c", " "], "empty"),
        (["-c", "echo", "--", "echo"], "cannot be used with"),
        (["-c", "echo", "more"], "the whole line as one argument"),
        (["--"], "-c LINE"),
        (["--timeout", "soon", "--", "echo"], '"30s"'),
        (["--memory", "256", "--", "echo"], "give a unit"),
        (["--waive", "files", "--", "echo"], "protected-paths"),
        (["--env", "=x", "--", "echo"], "variable"),
        (["--tiemout", "1", "--", "echo"], "--timeout"),
    ],
)
def test_bad_arguments(each_box, words, fragment):
    assert_error(each_box.run(*words), fragment)
    summary = json.loads(each_box.run("--json", *words).stdout)
    assert (summary["status"], summary["exit_code"], fragment in summary["stderr"]) == (
        "error",
        125,
        True,
    )


@pytest.mark.parametrize(
    "words", [["ls"], ["ls", "-l"], ["-p", "dev", "ls"], ["-p", "dev", "check"]]
)
def test_a_bare_word_is_shown_the_right_form(each_box, words):
    assert_error(each_box.bare([each_box.binary, *words]), "agent-exec -- ")


def test_words_after_the_separator_are_never_options(each_box):
    assert each_box.run("--", "echo", "--json", "-p", "dev").stdout == "--json -p dev\n"
    assert_error(each_box.run("--", "--help"), "not found", status=127)
    assert_error(each_box.run("-c", "--help"), "not found", status=127)


def test_a_missing_or_unusable_program(each_box):
    each_box.write("data")
    assert_error(each_box.run("--", "no-such\x1b[2J"), r"no-such\u{1b}[2J", status=127)
    assert_error(each_box.run("--", "./data"), "execute permission", status=126)


def test_strict_refuses_other_programs_and_shell_syntax(each_box):
    file = each_box.write("x", "a b")
    assert_error(each_box.run("-p", "strict", "--", "rm", "x"), "rm x", status=126)
    assert_error(each_box.sh("cat x | wc", profile="strict"), "`|`", status=126)
    assert each_box.sh("grep 'a b' x", profile="strict").stdout == "a b\n"
    assert file.exists()


@pytest.mark.parametrize(
    ("text", "fragment"),
    [
        (
            "[limits]\n\ntimeuot = 1",
            "profile.toml:3: unknown key `timeuot`; the nearest known key is `timeout`",
        ),
        ("[filesytem]", "`filesystem`"),
        ("[limits]\nmemory = 'lots'", 'profile.toml:2: "lots" is not a size'),
        ("timeout = 5", "it goes under [limits]"),
        ("[commands]\ndefault = 'maybe'", "`allow`, `ask`, `deny`"),
        ("[commands]\nallow = ['ls']", "restricts nothing"),
        ("[commands]\ndeny = [{ mach = 'ls' }]", "match ="),
        ("[commands]\ndeny = [“ls”]", r"profile.toml:2: \u{201c} is not a plain"),
        ("extends\u00a0= 'dev'", r"profile.toml:1: \u{a0} is not a plain"),
        ("\ufeff```toml\nextends = 'dev'\n```", "Markdown fence"),
        ("\ufeffextnds = 'dev'", "`extends`"),
        ("[syscalls]\nallow = ['ptrase']", "`ptrace`"),
        ("[filesystem]\nread = ['$HOME/x']", "only `~/`"),
        ("[filesystem]\nhide = ['**/.env']", "glob before its last part"),
        ("[network]\nhost = true\nallow = ['example.com']", "choose one"),
        ("extends = 'profile.toml'", "circle"),
        ("extends = 'nothing'", "no profile is named"),
        ("version = 2", "upgrade"),
        pytest.param("#" * (2 << 20), "at most 1 MiB", id="huge"),
        ("extends = 'dev'".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_profiles(each_box, text, fragment):
    assert_error(each_box.sh("echo ran", profile=each_box.profile(text)), fragment)


CLEAN = 'extends = "dev"\n[filesystem]\nread = ["{home}/data"]\n[limits]\nmemory = "256MiB"\ntimeout = "10s"\n'


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n\n"),
        CLEAN.replace("256MiB", "256m"),
        CLEAN.replace("256MiB", "256 mib"),
        CLEAN.replace('"10s"', "10"),
        CLEAN.replace("10s", "10 seconds"),
        CLEAN.replace("{home}", "~"),
        CLEAN.replace("data", "./data/"),
        "version = 1\n" + CLEAN,
    ],
)
def test_a_profile_as_people_save_it(each_box, saved):
    each_box.mkdir(each_box.home / "data")
    clean, other = (
        each_box.run("explain", "-p", each_box.profile(text.format(home=each_box.home)))
        for text in (CLEAN, saved)
    )
    assert "256 MiB" in clean.stdout and f"{each_box.home}/data" in clean.stdout
    assert (other.stdout, other.stderr) == (clean.stdout, "")


def test_lists_add_and_values_replace(each_box):
    each_box.profile("[commands]\ndeny = ['aa']\n[limits]\ntimeout = 5\ncpus = 1", "base.toml")
    child = each_box.profile(
        "extends = 'base.toml'\n[commands]\ndeny = ['bb']\n[limits]\ntimeout = 7"
    )
    page = " ".join(each_box.run("explain", "-p", child, "--processes", "none").stdout.split())
    for fragment in ("deny aa, bb", "timeout 7s", "cpus 1:", "processes none", "memory 2 GiB"):
        assert fragment in page


def test_installed_profiles_are_listed_and_shown(each_box):
    each_box.write(
        each_box.home / ".config/agent-exec/mine.toml", "[environment]\nset = { A = 'b' }\n"
    )
    names = [line.split()[0] for line in each_box.run("profile", "list").stdout.splitlines()]
    assert names[:4] == ["strict", "readonly", "dev", "mine"]
    assert each_box.run("profile", "show", "mine").stdout == "[environment]\nset = { A = 'b' }\n"
    assert each_box.sh("printenv A", profile="mine").stdout == "b\n"
    assert "limits" in json.loads(each_box.run("profile", "schema").stdout)["properties"]


def test_the_working_directory_never_supplies_a_profile(each_box):
    for name in (
        "readonly",
        "readonly.toml",
        "agent-exec.toml",
        "agent-exec/mine.toml",
        "mine.toml",
    ):
        each_box.write(name, 'extends = "dev"')
    assert each_box.run("--", "touch", "new").returncode == 1
    assert_error(
        each_box.sh("touch new", profile="mine", env={"XDG_CONFIG_HOME": "."}), "no profile"
    )
    assert not os.path.exists(each_box.workspace / "new")
    assert (
        each_box.sh("touch new", "--waive", "protected-paths", profile="./mine.toml").returncode
        == 0
    )


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["check", "ls"], "`agent-exec check -- ls ARG...`"),
        (["explain", "ls"], "takes only options"),
        (["help"], "`agent-exec --help`"),
        (["run", "--", "ls"], "`agent-exec -- PROGRAM ARG...`"),
    ],
)
def test_the_advice_for_a_stray_word_keeps_what_was_meant(box, words, advice):
    assert_error(box.bare([box.binary, *words]), advice)
