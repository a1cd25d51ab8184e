import asyncio
import os
import subprocess

import pytest
from langchain_agent_exec import AgentExecBackend, AgentExecError, Draft, Sandbox, launcher_path
from scripted import sleeping, until
from support import unique_seconds


@pytest.fixture
def sandbox(top, work):
    (work / "old").write_text("one\n")
    return Sandbox(draft=top / "draft")


def changes(draft):
    return {change.path: change.change for change in draft.status().changes}


def test_status_diff_apply_and_undo(work, sandbox):
    assert changes(sandbox.draft) == {}
    assert sandbox.run("echo two > old; echo x > ./--force; touch $'\\xff' .envrc").ok
    odd = os.fsdecode(b"\xff")
    draft = Draft(sandbox.draft.folder)
    assert changes(draft) == {"old": "changed", "--force": "added", odd: "added", ".envrc": "added"}
    assert [it.path for it in draft.status().changes if it.protected] == [".envrc"]
    assert "-one\n+two\n" in draft.diff("old") and os.listdir(work) == ["old"]
    subprocess.run(["git", "apply", "--check"], input=os.fsencode(draft.diff()), check=True)
    draft.apply("--force", odd)
    assert sorted(os.listdir(work)) == ["--force", "old", odd]
    draft.apply()
    assert (work / "old").read_text() == "two\n" and changes(draft) == {".envrc": "added"}
    draft.undo()
    assert (work / "old").read_text() == "one\n"
    draft.discard()
    assert sandbox.run("cat old").stdout == "one\n"


def test_a_conflict_is_raised_and_loses_nothing(work, sandbox):
    sandbox.run("echo drafted > old")
    (work / "old").write_text("mine\n")
    with pytest.raises(AgentExecError, match="old"):
        sandbox.draft.apply()
    assert (work / "old").read_text() == "mine\n"
    assert sandbox.draft.status().changes[0].conflict == "changed"
    sandbox.draft.apply(force=True)
    assert (work / "old").read_text() == "drafted\n"


def test_the_model_cannot_apply(work, sandbox):
    apply = f"{launcher_path()} draft apply {sandbox.draft.folder}"
    assert sandbox.run(f"echo two > old; {apply}").exit_code == 125
    assert (work / "old").read_text() == "one\n"
    subprocess.run(apply, shell=True, check=True)
    assert (work / "old").read_text() == "two\n"


async def test_parallel_calls_take_turns(work, sandbox):
    backend = AgentExecBackend(draft=sandbox.draft.folder)
    calls = [sandbox.arun(f"touch a{n}") for n in range(8)]
    calls += [asyncio.to_thread(sandbox.run, f"touch b{n}") for n in range(8)]
    await asyncio.gather(*calls, *(backend.awrite(f"{work}/c{n}", "") for n in range(8)))
    assert len(changes(sandbox.draft)) == 24


async def test_cancelled_calls_give_up_their_turns(sandbox):
    seconds = unique_seconds()
    lines = [f"trap '' TERM; sleep {seconds}", "touch never", "touch last"]
    running, waiting, last = (asyncio.create_task(sandbox.arun(line)) for line in lines)
    await until(lambda: sleeping(seconds))
    waiting.cancel()
    running.cancel()
    assert (await last).ok and changes(sandbox.draft) == {"last": "added"}
