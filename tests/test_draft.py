"""Runs in a draft, and the commands that show, apply and remove it."""

import base64
import os

import pytest
from drafts import Draft, snapshot
from support import assert_error, needs


@pytest.fixture
def draft(box):
    for name in ("file", "src/a", "src/deep/b"):
        box.write(name, f"{name}\n")
    return Draft(box)


@pytest.mark.parametrize("profile", ["readonly", "dev"])
def test_changes_last_between_runs_and_stay_out_of_the_workspace(box, draft, profile):
    before = snapshot(box.workspace)
    draft.sh("rm -r src; echo more >> file; echo new > added", profile=profile)
    assert draft.sh("ls; cat file", profile=profile) == "added\nfile\nfile\nmore\n"
    assert snapshot(box.workspace) == before


def test_a_run_sees_host_edits_to_untouched_and_applied_files(box, draft):
    draft.sh("echo drafted > file; rm -r src; mkdir src; echo again > src/a")
    draft.must("apply")
    box.must("echo host | tee file src/a src/new")
    assert draft.changes() == {}
    assert draft.sh("cat file src/a src/new") == "host\n" * 3


def test_hidden_and_protected_paths_hold(box, draft):
    box.write(".env", "KEY=secret\n")
    box.write(".git/config", "real\n")
    for line in ("cat .env", "rm .env", "echo x > .git/config", "mv .git old", "rm -r .git"):
        result = draft.try_sh(line)
        assert result.returncode != 0 and "secret" not in result.stdout, line
    draft.try_sh("rm -rf ./* .[a-z]*")
    draft.must("apply")
    assert set(snapshot(box.workspace)) == {".env", ".git", ".git/config"}
    assert box.must("cat .env; echo x > .git/config") == "KEY=secret\n"


def test_a_hidden_file_outlives_the_removal_of_its_folder(box, draft):
    profile = box.profile('extends = "dev"\n[filesystem]\nhide = ["src/deep/b"]\n')
    draft.try_sh("mv src moved; rm -rf src", profile=profile)
    draft.must("apply")
    assert (box.workspace / "src/deep/b").read_text() == "src/deep/b\n"
    assert not (box.workspace / "src/a").exists()


def test_status_names_each_kind_of_change(box, draft):
    box.write("same", "same\n")
    draft.sh("touch same; chmod +x file; echo x > src/a; rm -r src/deep; ln -s file link; mkfifo p")
    assert draft.must("status").splitlines() == [
        "mode     file (0644 -> 0755)",
        "added    link",
        "changed  src/a",
        "deleted  src/deep/",
        "deleted  src/deep/b",
        "skipped  p  [a FIFO, socket or device: never applied]",
    ]
    status = draft.status()
    assert status.pop("changes")[2] == {
        "path": "src/a",
        "change": "changed",
        "old": {"type": "file", "mode": "0644", "size": 6},
        "new": {"type": "file", "mode": "0644", "size": 2},
        "protected": False,
        "conflict": None,
    }
    workspace = str(box.workspace)
    assert status == dict(version=1, workspace=workspace, skipped=[{"path": "p"}], can_undo=False)


def test_odd_names_stay_text_and_can_be_named(box, draft):
    draft.sh(r"touch $'a\e[2J\nb' $'\xff' ./-n")
    assert draft.must("status") == "added    -n\nadded    a\\u{1b}[2J\\nb\nadded    \\xff\n"
    assert base64.b64decode(draft.status()["changes"][2]["path_base64"]) == b"\xff"
    draft.must("apply", "--", b"\xff", "-n")
    assert list(draft.changes()) == ["a\x1b[2J\nb"]


def test_a_draft_in_use_can_be_read_but_not_changed(draft):
    run = draft.start("echo x > file")
    assert draft.changes() == {"file": "changed"}
    assert_error(draft.try_sh("true"), "in use")
    for command in ("apply", "undo", "discard"):
        assert_error(draft.call(command), "in use")
    run.communicate("")
    assert draft.must("apply") == "applied 1 change\n"


def test_a_folder_that_cannot_be_the_draft_is_refused(box, draft):
    draft.sh("echo x > file")
    other = box.mkdir(box.top / "other")
    assert_error(draft.try_sh("true", cwd=other), "another workspace", box.workspace)
    assert_error(Draft(box, box.workspace / "inside").try_sh("true"), "overlaps")
    assert_error(Draft(box, other / "d").try_sh("true", "--read", other), "overlaps")
    kept = box.write(other / "upper/precious", "mine")
    assert_error(Draft(box, other).try_sh("true"), "not a draft")
    assert_error(Draft(box, kept).try_sh("true"), kept)
    for command in ("status", "diff", "apply", "undo", "discard"):
        assert_error(Draft(box, other).call(command), "not a draft")
        assert_error(Draft(box, other / "missing").call(command), "no draft")
    assert list(snapshot(other)) == ["upper", "upper/precious"]


def test_a_later_format_is_left_alone(draft):
    draft.sh("echo x > file")
    (draft.folder / "format").write_text("agent-exec draft 2\n")
    assert_error(draft.try_sh("true"), "version 2")
    assert_error(draft.call("discard"), "version 2")
    assert (draft.folder / "upper/file").exists()


def test_a_damaged_draft_is_reported_and_can_be_discarded(draft):
    draft.sh("echo x > file")
    (draft.folder / "baseline").write_bytes(b"\xff")
    assert_error(draft.call("apply"), "damaged")
    draft.must("discard")
    assert not draft.folder.exists()


@pytest.mark.caller("root")
def test_root_does_not_act_on_the_draft_of_another_user(draft):
    draft.sh("echo x > file")
    os.chown(draft.folder, 54322, 54322)
    assert_error(draft.call("apply"), "another user")


@pytest.mark.caller("root")
def test_root_gives_files_the_owner_that_a_direct_run_would(box, draft):
    box.must("chown -R 54322:54323 .")
    draft.sh("echo x >> file; mkdir new; echo x > new/f; ln -s f new/l; rm -r src")
    for command in ("apply", "undo"):
        draft.must(command)
        assert set(box.must("find . -printf '%U:%G\n'").split()) == {"54322:54323"}
    draft.sh("echo y >> file; echo y >> new/f")


def test_discard_removes_the_draft_and_nothing_else(box, draft):
    box.write(box.outside / "kept", "kept")
    draft.sh(f"ln -s {box.outside} out; rm -r src")
    box.write(draft.folder / "notes", "mine")
    before = snapshot(box.workspace)
    assert "stays" in draft.call("discard").stderr
    assert os.listdir(draft.folder) == ["notes"]
    assert (snapshot(box.workspace), os.listdir(box.outside)) == (before, ["kept"])


def test_discard_works_once_the_workspace_is_gone(box, draft):
    draft.sh("echo x > file")
    box.must("mv work gone", cwd=box.top)
    assert_error(draft.call("apply", cwd=box.top), "workspace is gone")
    draft.must("discard", cwd=box.top)
    assert not draft.folder.exists()


@pytest.mark.parametrize("line", ["rm -r src", "rm -r src; mkdir -p src/deep"])
def test_discarding_a_path_keeps_the_other_changes(draft, line):
    draft.sh(f"{line}; echo x > file")
    draft.must("discard", "src/deep/b")
    assert draft.changes() == {"file": "changed", "src/a": "deleted"}
    assert draft.sh("find src -type f") == "src/deep/b\n"
    draft.must("apply")


def test_apply_takes_named_paths_and_the_folders_they_need(box, draft):
    draft.sh("rm -r src; mkdir -p src new/sub; echo x | tee src/c new/sub/d new/e file")
    view = draft.sh("grep -r . | sort")
    draft.must("apply", "./new/sub/", box.workspace / "src/c", "src/deep/b", cwd=box.outside)
    assert box.must("grep -r . | sort") == "file:file\nnew/sub/d:x\nsrc/a:src/a\nsrc/c:x\n"
    assert list(draft.changes()) == ["file", "new/e", "src/a", "src/deep"]
    assert draft.sh("grep -r . | sort") == view
    draft.must("apply")
    assert box.must("grep -r . | sort") == view


@pytest.mark.parametrize("command", ["apply", "diff", "discard"])
def test_a_path_without_a_change_is_an_error(draft, command):
    draft.sh("echo x > file")
    assert_error(draft.call(command, "file", "fiel"), "no change at fiel")
    for path in ("../outside", "/etc", ""):
        assert draft.call(command, path).returncode == 125
    assert draft.changes() == {"file": "changed"}


def test_what_the_host_might_run_is_applied_only_by_name(box, draft):
    profile = box.profile('extends = "dev"\n[filesystem]\nprotect = ["*.mk", "ci/run"]\n')
    line = "mkdir -p src/.git/hooks; touch .envrc src/.git/hooks/h src/ok x.mk; ln -s src ci"
    draft.sh(line, profile=profile)
    draft.sh("true")
    marked = [".envrc", "ci", "src/.git", "src/.git/hooks", "src/.git/hooks/h", "x.mk"]
    assert list(draft.changes("protected")) == marked
    for names in ([], ["."], ["src"]):
        assert "src/.git is protected" in draft.call("apply", *names).stderr
        assert list(draft.changes()) == marked
    draft.must("apply", ".envrc", "src/.git", "ci")
    assert list(draft.changes()) == ["x.mk"]


def test_the_target_of_a_protected_symlink_is_marked_before_it_exists(box, draft):
    box.must("ln -s src/../setup/env .envrc")
    draft.sh("mkdir setup; touch setup/env setup/other")
    assert list(draft.changes("protected")) == ["setup/env"]


@pytest.mark.parametrize("line", ["rm -r src", "rm -r src; touch src"])
def test_a_deleted_folder_stays_while_it_holds_a_protected_path(box, draft, line):
    box.write("src/deep/.git/HEAD", "history\n")
    draft.sh(line)
    draft.must("apply")
    assert box.must("find src -type f") == "src/deep/.git/HEAD\n"
    draft.must("apply", "src", "src/deep/.git")
    assert not (box.workspace / "src").is_dir()


def test_apply_follows_no_symlink(box, draft):
    box.write(box.outside / "a", "outside\n")
    box.must(f"ln -s {box.outside} link; ln -s {box.outside}/a file-link")
    draft.sh("rm link file-link; mkdir link; echo x | tee link/a file-link src/a")
    box.must(f"mv src moved; ln -s {box.outside} src")
    draft.refuses("apply")
    draft.must("apply", "--force")
    assert box.must("cat link/a file-link src/a") == "x\n" * 3
    draft.must("undo")
    assert snapshot(box.outside) == {"a": ("-rw-r--r--", b"outside\n")}


def test_apply_carries_over_no_setuid_bit_attribute_or_special_file(box, draft):
    os.setxattr(box.workspace / "file", "user.real", b"1")
    draft.sh("echo x > file; touch tool; mkdir dir; rm src/a; mkfifo src/a")
    for name in ("file", "tool", "dir"):
        (draft.folder / "upper" / name).chmod(0o6755)
        os.setxattr(draft.folder / "upper" / name, "user.drafted", b"1")
    assert draft.status()["skipped"] == [{"path": "src/a"}]
    draft.must("apply")
    assert box.must("stat -c %a file tool dir; ls src") == "755\n755\n755\ndeep\n"
    found = [os.listxattr(box.workspace / name) for name in ("file", "tool", "dir")]
    assert [[name for name in names if "user." in name] for names in found] == [
        ["user.real"],
        [],
        [],
    ]


def test_files_and_folders_without_permissions_can_be_handled(box, draft):
    draft.sh("mkdir -p new/sub; echo x | tee new/sub/f src/a; chmod 0 new/sub/f new/sub new src")
    assert draft.sh("chmod 700 src; cat src/a; chmod 0 src") == "x\n"
    assert "+++ b/new/sub/f\n" in draft.must("diff")
    assert draft.changes("conflict") == {}
    before = snapshot(box.workspace)
    draft.must("apply")
    assert box.must("stat -c %a new src") == "0\n0\n"
    draft.must("undo")
    assert snapshot(box.workspace) == before
    draft.must("discard")
    assert not draft.folder.exists()


def test_holes_and_hard_links_are_not_multiplied(box, draft):
    draft.sh("truncate -s 100G sparse; echo end >> sparse; truncate -s 200G sparse; ln sparse twin")
    assert "binary or large file" in draft.must("diff")
    draft.must("apply")
    found = (box.workspace / "twin").stat()
    assert (found.st_size, found.st_nlink) == (200 << 30, 2) and found.st_blocks < 10_000
    assert box.must("dd if=sparse bs=4 count=1 skip=100G iflag=skip_bytes") == "end\n"


def test_applied_files_are_newer_than_host_builds_and_keep_their_order(box, draft):
    draft.sh("touch -d 2001-01-01 z; touch -d 2002-01-01 a")
    box.must("touch built")
    draft.sh("true")
    draft.must("apply")
    assert box.must("ls -rt a built z") == "built\nz\na\n"


@needs("python3")
def test_a_tree_too_deep_to_apply_is_refused_and_can_be_discarded(draft):
    deepen = 'python3 -c \'import os\nfor _ in range(5000): os.mkdir("d"); os.chdir("d")\''
    draft.sh(f"echo x > file; {deepen}")
    assert "longer than 4095 bytes, beneath d/d" in draft.call("apply").stderr
    draft.must("discard", "d")
    assert draft.changes() == {"file": "changed"}
    draft.sh(deepen)
    draft.must("discard")
    assert not draft.folder.exists()


@needs("python3", "git")
def test_a_real_folder_can_be_moved_but_not_renamed_in_one_call(box, draft):
    rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    box.git_repository()
    box.must("git add src")
    for line in (f"{rename} src lib", "git mv src lib"):
        assert "Invalid cross-device link" in draft.try_sh(line, "--git-write").stderr
    assert draft.changes() == {}
    draft.sh(f"mv src lib && {rename} lib final")
    draft.must("apply")
    assert box.must("cat final/deep/b; test ! -e src") == "src/deep/b\n"


@needs("git")
def test_the_diff_summarises_what_a_patch_cannot_hold(box, draft):
    line = r"printf 'a\0b' > data; chmod 600 file; mkdir -p e src/.git; echo hook > src/.git/h"
    draft.sh(f"{line}; echo x | tee src/a git~1 '.GIT. '")
    patch = draft.must("diff")
    assert "# added    data: binary or large file, 0 -> 3 bytes\n# added    e/\n" in patch
    assert "# mode     file (0644 -> 0600)\n" in patch and "# +hook\n" in patch
    box.must("git apply", input=patch)
    assert (box.workspace / "src/a").read_text() == "x\n"
    assert draft.must("diff", "e") == "# added    e/\n"


@pytest.mark.parametrize("no_colour", [None, "1"])
def test_the_diff_on_a_terminal_is_coloured_and_escaped(box, draft, no_colour):
    draft.sh(r"printf '\tx\e[2J\r\n' > file; echo end > z")
    assert "+\tx\x1b[2J\r\n" in draft.must("diff", text=False).decode()
    argv = box.argv("draft", "diff", draft.folder)
    with box.terminal(argv, env={"NO_COLOR": no_colour}) as screen:
        shown = screen.expect("+end")
    assert "+\tx\\u{1b}[2J\\r" in shown and "\x1b[2J" not in shown
    assert ("\x1b[32m+" in shown) == ("\x1b" in shown) == (no_colour is None)


def test_a_draft_stored_in_format_1_opens(box):
    def stored(name):
        return bytes([0, len(os.fsencode(name))]) + os.fsencode(name)

    # Kind, mode 0755, user, group, inode, other names, size and two times.
    folder = bytes([1, 0xED, 3, 0, 0, 0, 0, 0, 0, 0])
    records = {
        "format": b"agent-exec draft 1\n",
        "settings": stored(box.workspace) + b"\1\1" + stored("new"),
        "baseline": b"\1" + stored("") + b"\1" + folder + b"\0\0",
        "watched": b"\1" + stored(""),
        "journal": b"\0\2.s\1" + stored("made") + b"\0\1" + folder + b"\1",
        "upper/new": b"",
        "undo-next/unused": b"",
    }
    draft = Draft(box)
    for name, contents in records.items():
        box.write(draft.folder / name, contents)
    box.mkdir("made").chmod(0o755)
    assert "finished an interrupted apply" in draft.call("status").stderr
    draft.must("undo")
    assert draft.changes() == {"made": "added", "new": "added"}
    assert draft.changes("protected") == {"new": True}


@needs("git")
def test_git_takes_a_patch_that_cannot_clear_a_path(box, draft):
    box.must(r"printf '\0' | tee binary src/deep/binary; mkdir -p hollow/empty")
    draft.sh("rm -r binary src hollow; mkdir binary; echo x | tee binary/new src hollow file")
    box.must("git apply " + box.write("patch", draft.must("diff")).name)
    assert (box.workspace / "file").read_text() == "x\n"
    assert (box.workspace / "src/a").exists()


@needs("git")
def test_commits_cannot_go_round_the_draft_of_a_linked_worktree(box):
    box.git_repository()
    box.must(f"git worktree add -q {box.outside}/tree")
    result = Draft(box).try_sh("git branch new", "--git-write", cwd=box.outside / "tree")
    assert_error(result, "outside the draft")


def test_a_local_allow_rule_holds_for_a_script_of_the_draft(box, draft):
    profile = box.profile('[commands]\ndefault = "deny"\nallow = ["./run", "chmod"]')
    line = r"printf '#!/bin/sh\necho ran\n' > run; chmod +x run; ./run"
    assert draft.sh(line, profile=profile) == "ran\n"


def test_the_diff_shows_modes_that_git_cannot(box, draft):
    draft.sh("echo b >> file; chmod 666 file; chmod 777 src/a; chmod 755 src/deep/b")
    comments = [line for line in draft.must("diff").splitlines() if line.startswith("#")]
    assert comments == ["# changed  file (0644 -> 0666)", "# mode     src/a (0644 -> 0777)"]


def test_names_in_json_stay_text(draft):
    name = "a\x9b\u202e"
    draft.sh(f"touch {name}")
    assert draft.must("status", "--json").isascii() and name in draft.changes()
