"""The `protected-paths` promise: hidden and protected paths hold inside granted folders."""

import shutil

import pytest
from support import assert_error, needs


@pytest.mark.parametrize("profile", ["strict", "readonly"])
def test_env_files_are_hidden_and_examples_are_not(each_box, profile):
    hidden = [".env", ".env.local", ".env.production"]
    visible = [".env.example", ".env.local.sample", ".env.template", "sub/.env", "env"]
    for name in hidden + visible:
        each_box.write(name, f"{name}\n")
    result = each_box.run("-p", profile, "--", "cat", *hidden, *visible)
    assert result.stdout.split() == visible
    assert result.stderr.count("Permission denied") == len(hidden)
    assert each_box.must(["cat", *hidden]).split() == hidden


@pytest.mark.parametrize(
    "line",
    [
        "cat .env",
        "chmod 644 .env && cat .env",
        "mv .env x && cat x",
        "ln .env x && cat x",
        "rm .env && echo key",
    ],
)
def test_a_hidden_file_holds_in_a_writable_workspace(box, line):
    secret = box.write(".env", "key\n")
    assert box.sh(line).stdout == ""
    assert secret.read_text() == "key\n"
    assert box.must(line) == "key\n"


def test_a_hidden_file_stays_a_regular_file(each_box):
    each_box.write(".env", "key")
    assert each_box.sh("test -f .env && ls -A", profile="readonly").stdout == ".env\n"


def test_a_hidden_link_hides_its_target(each_box):
    each_box.write("config/real", "key")
    each_box.must("ln -s config/real .env")
    assert each_box.sh("cat .env config/real", profile="readonly").stdout == ""
    assert each_box.must("cat .env") == "key"


def test_a_virtualenv_called_env_is_not_hidden(each_box):
    each_box.write(".env/pyvenv.cfg", "home = /usr/bin")
    assert each_box.sh("cat .env/pyvenv.cfg").stdout == "home = /usr/bin"


def test_naming_a_path_lifts_that_one_rule(box):
    box.write(".env", "one")
    box.write(".env.local", "two")
    box.write(".envrc")
    assert box.sh("cat .env .env.local; echo x > .env", "--read", ".env").stdout == "one"
    assert (box.workspace / ".env").read_text() == "one"
    assert box.sh("echo x > .envrc", "--write", ".envrc").returncode == 0
    assert box.sh("cat .env; echo x > .envrc", "--write", ".").returncode != 0


def test_a_writable_grant_inside_a_protected_folder(box):
    box.write(".vscode/cache/f")
    line = "touch .vscode/cache/new && ! touch .vscode/tasks.json"
    assert box.sh(line, "--write", ".vscode/cache").returncode == 0


def test_a_hidden_folder_and_its_parents_stay_in_place(box):
    profile = box.profile('extends = "dev"\n[filesystem]\nhide = ["a/b/secrets/"]')
    box.write("a/b/secrets/key", "key")
    for line in ("ls a/b/secrets", "cat a/b/secrets/key", "mv a/b a/c", "mv a z"):
        assert box.sh(line, profile=profile).returncode != 0
    assert box.sh("touch a/b/new", profile=profile).returncode == 0
    box.must("cat a/b/secrets/key && mv a z")


GIT_ATTACKS = [
    "echo evil > .git/hooks/pre-commit",
    "git config core.fsmonitor evil",
    "echo ../evil > .git/commondir",
    "mv .git aside",
    "rm -rf .git",
]


@pytest.mark.parametrize("line", GIT_ATTACKS)
def test_git_is_read_only(box, line):
    box.git_repository()
    assert box.sh(line).returncode != 0
    assert box.sh("git status --short && git log --format=%s && git diff").stdout == "first\n"
    box.must(line)


@pytest.mark.parametrize(
    "name", [".envrc", ".vscode/tasks.json", ".claude/settings.json", ".mcp.json"]
)
def test_what_the_host_would_run_is_protected(box, name):
    box.write(name, "safe")
    top = name.split("/")[0]
    for line in (f"echo evil > {name}", f"mv {top} aside"):
        assert box.sh(line).returncode != 0
    assert box.sh(f"cat {name}").stdout == "safe"
    box.must(f"echo evil > {name}")


def test_creating_a_protected_path_is_reported(each_box):
    result = each_box.sh("echo evil > .envrc")
    assert result.returncode == 0
    assert f"created {each_box.workspace}/.envrc" in result.stderr


def test_a_protected_link_and_its_target_both_hold(box):
    target = box.write("tools/envrc", "safe")
    box.must("ln -s tools/envrc .envrc")
    for line in ("echo evil > .envrc", "ln -sfn other .envrc", "mv tools aside"):
        assert box.sh(line).returncode != 0
    assert target.read_text() == "safe"
    box.must("echo evil > .envrc && ln -sfn other .envrc")


def test_dangling_and_looping_links_are_harmless(box):
    box.must(
        "ln -s nowhere .envrc && ln -s .vscode .vscode && ln -s /nowhere .env && ln -s .git .git"
    )
    result = box.sh("echo fine")
    assert (result.stdout, result.stderr) == ("fine\n", "")
    assert ".envrc" in box.sh("echo evil > nowhere").stderr


def test_the_profile_in_use_is_protected(box):
    box.write("base.toml", 'extends = "dev"')
    box.write("conf/agent.toml", 'extends = "../base.toml"')
    for line in ("echo >> base.toml", "echo >> conf/agent.toml", "mv conf aside"):
        assert box.sh(line, profile="conf/agent.toml").returncode != 0
    assert box.sh("echo >> base.toml").returncode == 0


def test_the_launchers_own_installation_is_protected(box):
    box.write(".venv/pyvenv.cfg")
    launcher = shutil.copy(box.binary, box.mkdir(".venv/bin"))
    line = "rm .venv/bin/agent-exec || touch .venv/evil.pth || mv .venv aside"
    assert box.bare([launcher, "-p", "dev", "-c", line]).returncode != 0
    assert box.sh(line).returncode == 0


def test_git_write_allows_commits_by_the_caller(box):
    box.git_repository()
    line = "echo more >> README && git checkout -qb topic && git commit -qam second"
    assert box.sh(line).returncode != 0
    assert box.sh(line, "--git-write").returncode == 0
    assert box.must("git log -1 --format='%s %an %ae'") == "second Test test@example.com\n"


@pytest.mark.parametrize("line", [GIT_ATTACKS[0], GIT_ATTACKS[1], GIT_ATTACKS[3]])
def test_git_write_keeps_hooks_and_settings(box, line):
    box.git_repository()
    assert box.sh(line, "--git-write").returncode != 0
    box.must(line)


def test_git_write_reports_a_new_commondir(box):
    box.git_repository()
    assert ".git/commondir" in box.sh(GIT_ATTACKS[2], "--git-write").stderr


def test_git_write_needs_a_writable_workspace(box):
    assert_error(box.sh("true", "--git-write", profile="readonly"), "--profile dev")


def linked_worktree(box):
    main = box.git_repository(box.outside / "main")
    box.must(["git", "worktree", "add", "-q", box.workspace], cwd=main)
    return main


def test_git_reads_in_a_linked_worktree(each_box):
    main = linked_worktree(each_box)
    line = f"git status --short && git log --format=%s; cat {main}/README"
    assert each_box.sh(line, profile="readonly").stdout == "first\n"


def test_git_commits_in_a_linked_worktree(box):
    main = linked_worktree(box)
    assert box.sh("git commit -q --allow-empty -m second").returncode != 0
    assert box.sh("git commit -q --allow-empty -m second", "--git-write").returncode == 0
    for file in (".git", main / ".git/config", main / ".git/worktrees/work/commondir"):
        assert box.sh(f"echo >> {file}", "--git-write").returncode != 0
    assert box.must("git log -1 --format=%s") == "second\n"


def test_git_reads_in_a_submodule(each_box):
    box = each_box
    library = box.git_repository(box.outside / "library")
    box.git_repository()
    box.must(f"git -c protocol.file.allow=always submodule add -q {library} sub")
    assert (
        box.sh("git log --format=%s", profile="readonly", cwd=box.workspace / "sub").stdout
        == "first\n"
    )


def test_a_pointer_that_does_not_point_back_is_not_followed(each_box):
    other = each_box.git_repository(each_box.outside / "other")
    each_box.write(".git", f"gitdir: {other}/.git\n")
    assert each_box.sh(f"git log; cat {other}/.git/HEAD", profile="readonly").stdout == ""
    assert each_box.must("git log --format=%s") == "first\n"


@pytest.mark.parametrize("options", [(), ("--git-write",)])
def test_a_repository_that_a_pointer_names_inside_the_workspace_is_protected(box, options):
    box.git_repository()
    box.must("mv .git .bare && echo 'gitdir: ./.bare' > .git")
    for line in ("echo >> .bare/config", "touch .bare/hooks/post-checkout", "mv .bare aside"):
        assert box.sh(line, *options).returncode != 0
    assert box.sh("git commit -q --allow-empty -m second", *options).returncode == (
        0 if options else 128
    )
    box.must("echo >> .bare/config")


def test_a_worktrees_repository_is_protected_inside_a_writable_grant(box):
    main = linked_worktree(box)
    line = f"echo >> {main}/.git/config"
    assert box.sh(line, "--write", box.outside).returncode != 0
    assert box.sh(f"touch {main}/new", "--write", box.outside).returncode == 0
    box.must(line)


def test_a_planted_pointer_lifts_no_rule(box):
    box.write(".git", "gitdir: .vscode")
    box.write(".vscode/tasks.json")
    assert box.sh("echo evil > .vscode/tasks.json", "--git-write").returncode != 0
    box.must("echo evil > .vscode/tasks.json")


@pytest.mark.parametrize("target", [".", "/usr/bin", "/usr/bin/ls", "/etc"])
def test_a_planted_link_cannot_hide_what_later_runs_need(each_box, target):
    assert each_box.sh(f"ln -s {target} .env.x").returncode == 0
    assert each_box.sh("ls -A && test -r /etc/profile", profile="readonly").stdout == ".env.x\n"


@needs("git")
def test_a_granted_repository_above_the_workspace_is_found(each_box):
    each_box.git_repository()
    options = ("-w", each_box.mkdir("src"), "--read", ".git")
    assert each_box.sh("git log --format=%s", *options).stdout == "first\n"


@needs("git")
def test_a_created_path_is_reported_once(box):
    box.git_repository()
    result = box.sh("git worktree add -q /tmp/other", "--git-write")
    assert result.stderr.count("the command created") == 1
