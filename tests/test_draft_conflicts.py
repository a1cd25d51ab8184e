"""The host changes the workspace while a draft is open."""

import pytest
from drafts import Draft, snapshot
from support import assert_error

SAME_SIZE_AND_TIME = "cp -p src/a ../t; echo A > src/a; touch -r ../t src/a"

# What the draft does, what the host then does, and the path that has to be a conflict.
CLASHES = [
    ("echo x >> src/a", "echo host >> src/a", "src/a"),
    ("echo x >> src/a", SAME_SIZE_AND_TIME, "src/a"),
    ("echo x >> src/a", "chmod +x src/a", "src/a"),
    ("echo x >> src/a", "rm src/a", "src/a"),
    ("echo x >> src/a", "rm -r src", "src"),
    ("echo x >> src/a", "mv src old; mv other src", "src/a"),
    ("sed -i s/a/x/ src/a", "sed -i s/a/host/ src/a", "src/a"),
    ("chmod +x src/a", "echo host >> src/a", "src/a"),
    ("rm src/a", "echo host >> src/a", "src/a"),
    ("echo x > new", "echo host > new", "new"),
    ("mkdir new; echo x > new/f", "mkdir new; echo host > new/f", "new/f"),
    ("rm -r src", "echo host > src/deep/new", "src/deep/new"),
    ("rm -r src", "echo host >> src/deep/b", "src/deep/b"),
    ("rm -r src", "mv other src/", "src/other/a"),
    ("rm -r src; mkdir src", "echo host > src/new", "src/new"),
    ("rm -r src; ln -s other src", "mkdir src/empty", "src/empty"),
    ("chmod 700 src", "chmod 750 src", "src"),
]


@pytest.fixture
def draft(box):
    for name, content in {"src/a": "a\n", "src/deep/b": "b\n", "other/a": "other\n"}.items():
        box.write(name, content)
    return Draft(box)


@pytest.mark.parametrize("when", ["between runs", "during the run", "after a kill"])
@pytest.mark.parametrize(("drafted", "host", "path"), CLASHES)
def test_apply_stops_at_a_conflict(box, draft, drafted, host, path, when):
    run = draft.start(f"{drafted}; touch unrelated")
    if when == "after a kill":
        run.kill()
    if when != "during the run":
        run.communicate("")
    box.must(host)
    if when == "during the run":
        run.communicate("")
    assert path in draft.changes("conflict")
    draft.sh("touch later src/later; true")
    assert f"conflict: {path} was" in draft.refuses("apply")
    draft.must("apply", "unrelated")
    assert path in draft.changes("conflict")
    before = snapshot(box.workspace)
    draft.must("apply", "--force")
    draft.must("undo")
    assert snapshot(box.workspace) == before


@pytest.mark.parametrize("host", ["echo host >> src/a", "rm src/a"])
def test_replacing_the_file_again_does_not_hide_a_conflict(box, draft, host):
    draft.sh("sed -i s/a/x/ src/a")
    box.must(host)
    draft.sh("sed -i s/x/y/ src/a")
    draft.refuses("apply")


@pytest.mark.parametrize("killed", [False, True])
def test_other_work_on_the_host_is_no_conflict(box, draft, killed):
    run = draft.start("echo x | tee -a src/a src/new; touch scratch")
    box.must("echo host | tee src/deep/b src/host; chmod 750 other")
    if killed:
        run.kill()
    run.communicate("")
    draft.sh("echo x >> src/deep/b; rm scratch; touch other/new")
    box.must("chmod 700 other; echo host > scratch")
    draft.sh("echo x >> scratch")
    draft.must("apply")
    assert box.must("cat src/deep/b scratch; stat -c %a other") == "host\nx\nhost\nx\n700\n"


def test_the_same_edit_on_both_sides_is_no_change(box, draft):
    line = "echo x >> src/a; rm -r other"
    draft.sh(line)
    box.must(line)
    assert draft.must("apply") == "applied 0 changes\n"


def test_applying_one_name_of_a_linked_file_leaves_the_other_applicable(box, draft):
    box.must("ln src/a twin")
    before = snapshot(box.workspace)
    draft.sh("rm src/a twin")
    draft.must("apply")
    draft.must("undo")
    assert snapshot(box.workspace) == before and (box.workspace / "twin").stat().st_nlink == 2
    draft.must("apply", "twin")
    draft.must("apply")


def test_discarding_a_path_settles_its_conflict(box, draft):
    draft.sh("rm -r src")
    box.write("src/deep/new", "host\n")
    draft.must("discard", "src/deep/new")
    draft.must("apply")
    assert box.must("find src -type f") == "src/deep/new\n"


@pytest.mark.parametrize(
    ("drafted", "host", "path"),
    [
        ("echo x > src/a", "echo host >> src/a", "src/a"),
        ("echo x > src/a", SAME_SIZE_AND_TIME, "src/a"),
        ("echo x > src/a", "rm src/a", "src/a"),
        ("rm src/a", "echo host > src/a", "src/a"),
        ("rm src/a", "rm -r src", "src"),
        ("mkdir new", "touch new/f", "new/f"),
    ],
)
def test_undo_stops_at_a_conflict(box, draft, drafted, host, path):
    draft.sh(f"{drafted}; touch unrelated")
    draft.must("apply")
    box.must(host)
    assert f"conflict: {path} was" in draft.refuses("undo")


def test_a_refused_undo_says_where_the_old_file_is(box, draft):
    draft.sh("echo x > src/a")
    draft.must("apply")
    box.must("echo host >> src/a")
    old = draft.refuses("undo").splitlines()[0].split()[-1]
    assert box.must(["cat", old]) == "a\n"


def test_undo_reverses_only_the_last_apply_and_keeps_later_work(box, draft):
    draft.sh("echo 1 | tee src/a src/deep/b other/a")
    assert_error(draft.call("undo"), "nothing to undo")
    draft.must("apply", "other")
    draft.must("apply")
    draft.must("apply")
    draft.sh("echo 2 > src/a")
    assert draft.status()["can_undo"]
    assert draft.must("undo") == "undid 2 changes\n"
    assert_error(draft.call("undo"), "nothing to undo")
    assert box.must("cat src/a src/deep/b other/a") == "a\nb\n1\n"
    draft.must("apply")
    assert box.must("cat src/a src/deep/b") == "2\n1\n"


def test_a_file_moved_into_a_new_folder_is_no_conflict_after_a_partial_apply(draft):
    draft.sh("mkdir -p new/sub; mv src/a new/sub/; touch new/sub/first")
    draft.must("apply", "new/sub/first")
    assert draft.changes("conflict") == {}


def test_discarding_a_path_in_a_remade_folder_ends_its_conflict(box, draft):
    draft.sh("rm -r src; mkdir src; echo x > src/a")
    box.must("echo host > src/a")
    draft.must("discard", "src/a")
    draft.sh("echo more >> src/a")
    draft.must("apply")
    assert (box.workspace / "src/a").read_text() == "host\nmore\n"


def test_a_host_file_that_a_later_run_sees_is_no_conflict(box, draft):
    draft.sh("mkdir build; echo a > build/a")
    box.must("mkdir build; echo host > build/b")
    seen = draft.sh("cat build/b 2>&-; echo more >> build/b")
    # Some kernels have a new folder hide the real one, and then the conflict is real.
    assert draft.changes("conflict") == ({} if seen else {"build/b": "created"})
