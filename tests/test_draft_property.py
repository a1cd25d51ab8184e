"""Random file operations give the same tree through a draft as they do directly.

Set DRAFT_SEEDS for a longer search.
"""

import os
import random
import shlex

import pytest
from drafts import Draft, snapshot
from support import needs

SEEDS = range(int(os.environ.get("DRAFT_SEEDS", "10")))
ODD_NAMES = ["with space ", "new\nline", "-dash", "é\t\"'\\", "\udcff\x1b", ".wh.a", "n" * 255]
CONTENTS = ["", "one\n", "no newline", "a\r\nb\rc\n", "-- a\n++ b\n\\ c\n", "\udcfe\n" * 9 + "z\n"]
VIEW = r"find . -printf '%p %M %l\0' -type f -exec md5sum -z {} \; | LC_ALL=C sort -z"


def operation(dice, names, tree):
    """One shell command. Most paths come from `tree`, so that most commands succeed."""
    folders = ["", *(f"{path}/" for path, (mode, _) in tree.items() if mode[0] == "d")]

    def fresh():
        return shlex.quote(f"./{dice.choice(folders)}{dice.choice(names)}")

    def known():
        return shlex.quote(f"./{dice.choice(sorted(tree))}") if tree else fresh()

    old, new, either = known(), fresh(), dice.choice([known, fresh])()
    text, name = shlex.quote(dice.choice(CONTENTS)), shlex.quote(dice.choice(names))
    return dice.choice(
        [
            f"printf %s {text} > {either}",
            f"printf %s {text} > {new}",
            f"printf %s {text} >> {old}",
            f"sed -i 5s/^/edit/ {old}",
            f"mkdir {new}",
            f"mkdir {new} && printf %s {text} > {new}/{name}",
            f"rm -rf {old}",
            f"rm -rf {old} && mkdir {old}",
            f"rm -rf {old} && mkdir {old} && printf %s {text} > {old}/{name}",
            f"rm -rf {old} && printf %s {text} > {old}",
            f"rm -rf {either} && ln -s -- {name} {either}",
            f"mv -T {old} {either}",
            f"chmod {dice.choice(['700', '755', '1777', 'go-r', 'u+x'])} {old}",
            f"chmod {dice.choice(['750', '755'])} .",
            f"touch -h {old}",
        ]
    )


class Twins:
    """A workspace with a draft, and a copy in which the same commands run directly."""

    def __init__(self, box, seed):
        self.box, self.draft, self.dice = box, Draft(box), random.Random(seed)
        self.names = ["a", "b", "c", *self.dice.sample(ODD_NAMES, 2)]
        self.direct = box.mkdir(box.top / "direct")
        box.must("mkdir -p a/a/a a/b b/c; seq 9 | tee c a/c a/a/b a/a/a/a b/a", cwd=self.direct)
        self.edit_directly(15)
        box.must(["cp", "-aT", self.direct, box.workspace])

    def edit_directly(self, count):
        """Returns the commands that succeeded. One that fails has changed nothing."""
        lines = []
        for _ in range(count):
            line = operation(self.dice, self.names, snapshot(self.direct))
            if self.box.bare(line, cwd=self.direct).returncode == 0:
                lines.append(line)
        return lines

    def edit(self):
        self.draft.sh("\n".join(["set -e", *self.edit_directly(self.dice.randint(1, 12))]))

    def check_view(self):
        assert self.draft.sh(VIEW) == self.box.must(VIEW, cwd=self.direct)
        assert self.draft.changes("conflict") == {}

    def some_changes(self):
        exact = [item for item in self.draft.status()["changes"] if "path_base64" not in item]
        return [f"./{item['path']}" for item in self.dice.sample(exact, min(2, len(exact)))]


@pytest.mark.parametrize("seed", SEEDS)
def test_apply_matches_direct_edits_and_undo_restores(box, seed):
    twins = Twins(box, seed)
    original = box.must(VIEW)
    for _ in range(3):
        twins.edit()
    assert box.must(VIEW) == original
    changes = twins.draft.changes()
    twins.draft.must("apply")
    assert box.must(VIEW) == box.must(VIEW, cwd=twins.direct)
    assert os.listdir(twins.draft.folder / "upper") == []
    if changes:
        twins.draft.must("undo")
    assert box.must(VIEW) == original
    assert twins.draft.changes() == changes
    twins.check_view()


@pytest.mark.parametrize("seed", SEEDS)
def test_partial_applies_and_undos_between_runs_keep_the_draft_whole(box, seed):
    twins = Twins(box, 1000 + seed)
    undone = None
    for _ in range(8):
        twins.edit()
        if undone and twins.dice.random() < 0.5:
            twins.draft.must("undo")
            assert box.must(VIEW) == undone
            undone = None
        elif paths := twins.some_changes():
            undone = box.must(VIEW)
            twins.draft.must("apply", *paths)
        twins.check_view()
    twins.draft.must("apply")
    assert box.must(VIEW) == box.must(VIEW, cwd=twins.direct)


def as_git_sees(folder):
    return {
        path: (mode[0], mode[3], contents)
        for path, (mode, contents) in snapshot(folder).items()
        if mode[0] != "d"
    }


@needs("git")
@pytest.mark.parametrize("seed", SEEDS)
def test_git_applies_the_diff(box, seed):
    twins = Twins(box, 2000 + seed)
    for _ in range(3):
        twins.edit()
    patch = twins.draft.must("diff", text=False)
    # Git neither tracks nor removes empty folders.
    box.must("find . -mindepth 1 -type d -empty -delete")
    box.must("git apply --allow-empty", input=patch, text=False)
    assert as_git_sees(box.workspace) == as_git_sees(twins.direct)
