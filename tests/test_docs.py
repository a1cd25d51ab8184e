"""The manual's examples run as written, and its links lead somewhere."""

import re
import subprocess
from pathlib import Path

import pytest
from support import REPOSITORY, needs

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@needs("jq")
@pages_with("console")
def test_sessions_print_what_they_show(box, page):
    """A page's sessions share a workspace, in which profile.toml is the page's first profile."""
    box.write("profile.toml", next(iter(blocks(page, "toml")), ""))
    box.env["PATH"] = f"{box.binary.parent}:{box.env['PATH']}"
    for step in re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.M)[1:]:
        line, _, shown = step.partition("\n")
        assert box.bare(line, stderr=subprocess.STDOUT).stdout == shown, line


@pages_with("toml")
def test_profiles_are_valid(each_box, page):
    for text in blocks(page, "toml"):
        result = each_box.run("check", "-p", each_box.profile(text), "--", "true")
        assert result.returncode in (0, 126), result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings
            ]


def test_every_option_is_in_the_manual(each_box):
    options = set(re.findall(r"--[a-z][a-z-]+", each_box.bare([each_box.binary, "--help"]).stdout))
    documented = set(
        re.findall(r"--[a-z][a-z-]+", Path(REPOSITORY, "docs/commands.md").read_text())
    )
    assert len(options) > 20 and options - documented <= {"--help", "--version"}


@needs("man")
def test_the_man_page_and_completions(each_box):
    page = each_box.write("agent-exec.1", each_box.run("man").stdout)
    assert "--git-write" in each_box.must(["man", "-l", page], env={"LANG": "C"})
    script = each_box.write("complete", each_box.run("completions", "bash").stdout)
    complete = "COMP_WORDS=(agent-exec --git); COMP_CWORD=1; $(complete -p | grep -o '_agent[^ ]*') agent-exec --git agent-exec"
    assert each_box.must(f". {script}; {complete}; echo $COMPREPLY") == "--git-write\n"
