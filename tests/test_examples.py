"""The example profiles, each doing its job."""

import pytest
from support import REPOSITORY, needs
from test_rules import SAMPLES

EXAMPLES = REPOSITORY / "profiles/examples"


def example(box, name):
    return box.profile((EXAMPLES / f"{name}.toml").read_text())


def test_every_example_is_documented():
    page = (REPOSITORY / "docs/rules.md").read_text()
    names = sorted(path.name for path in EXAMPLES.iterdir())
    assert names == ["ask-always.toml", "careful-dev.toml", "logs.toml", "review.toml"]
    assert all(f"examples/{name}" in page for name in names)


@needs("jq", "awk")
@pytest.mark.parametrize("line", [line for line in SAMPLES[:12] if "tail -f" not in line])
def test_logs_gives_what_the_host_gives(box, line):
    text = "2025-03-01 10:00 ERROR timeout\n2025-03-01 10:15 WARN slow\n"
    for name in ("app.log", "access.log"):
        box.write(f"logs/{name}", text)
    box.write("logs/events.jsonl", '{"level": "error", "msg": "boom"}\n')
    box.must("gzip < logs/app.log > logs/app.log.1.gz")
    line = (
        line.replace("/tmp/incident.log", "~/incident.log")
        .replace("ls -lht", "ls -t")
        .replace("df -h .", "df . >/dev/null")
    )
    result = box.sh(line, profile=example(box, "logs"))
    assert (result.stdout, result.stderr) == (box.bare(line).stdout, "")


def test_logs_changes_nothing(each_box):
    log = each_box.write("app.log", "kept\n")
    profile = example(each_box, "logs")
    assert each_box.json("rm app.log", profile=profile)["status"] == "denied"
    for line in ["sed -i d app.log", "find . -delete", "awk 'BEGIN { system(\"rm app.log\") }'"]:
        assert each_box.sh(line, profile=profile).stderr
    assert log.read_text() == "kept\n"


@needs("git")
def test_review_reads_history_and_changes_nothing(box):
    box.git_repository()
    box.write("README", "changed\n")
    profile = example(box, "review")
    for line in [
        "git status --short && git diff --stat",
        "git --no-pager log --oneline -10",
        'git diff "$(git merge-base HEAD main)" | head -200',
        "git blame -s HEAD README; git show --stat; git branch",
        "git ls-files | xargs grep -n changed",
    ]:
        result = box.sh(line, profile=profile)
        assert (result.stdout, result.stderr) == (box.must(line), ""), line
    for line in ["git commit -am x", "git checkout .", "git -c core.pager=sh log", "python3"]:
        assert box.json(line, profile=profile)["status"] == "denied"
    assert box.sh("git branch new", profile=profile).returncode != 0
    assert box.must("git branch") == "* main\n"


@needs("git")
def test_careful_dev_asks_before_destructive_commands(box):
    box.git_repository()
    profile = example(box, "careful-dev")
    assert (
        box.sh("mkdir build && touch build/a b && rm b && git status", profile=profile).returncode
        == 0
    )
    for line in [
        "rm -rf build",
        "rm -R build",
        "rm --rec build",
        "find build -delete",
        "git clean -fd",
    ]:
        assert box.json(line, profile=profile)["status"] == "needs_approval"
    assert box.json("git push", "--approve", profile=profile)["status"] == "denied"
    assert (box.workspace / "build/a").exists()
    box.sh("rm -rf build", "--approve", profile=profile)
    assert not (box.workspace / "build").exists()


@pytest.mark.parametrize("line", ["touch made", "echo > made", "ls | xargs touch made"])
def test_ask_always_asks_about_every_line(each_box, line):
    profile = example(each_box, "ask-always")
    assert each_box.json(line, profile=profile)["status"] == "needs_approval"
    assert not (each_box.workspace / "made").exists()
    assert each_box.json(line, "--approve", profile=profile)["exit_code"] == 0
    assert (each_box.workspace / "made").exists()
