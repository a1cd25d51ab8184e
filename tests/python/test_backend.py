import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from langchain_agent_exec import AgentExecBackend, launcher_path
from scripted import Scripted, replies


def content(result):
    assert result.error is None
    return result.file_data["content"]


def paths(found):
    return [item["path"] for item in found]


def test_file_operations_need_no_program(top, work, enforced):
    profile = top / "none.toml"
    profile.write_text('extends = "strict"\n[filesystem]\nworkspace = "write"\n')
    backend, file = AgentExecBackend(profile=profile, **enforced), f"{work}/new/a b.py"
    assert backend.execute("python3 -c 1").exit_code in (126, 127)
    # Longer than the profile's limit on output.
    assert backend.write(file, "one\n" + "two\n" * 1000).error is None
    assert backend.edit(file, "one", "uno").occurrences == 1
    assert content(backend.read(file)) == "uno" + "\ntwo" * 1000
    assert paths(backend.glob("*.py").matches) == paths(backend.ls(f"{work}/new").entries) == [file]
    assert backend.grep("uno").matches == [{"path": file, "line": 1, "text": "uno"}]
    assert backend.download_files([file])[0].content == (work / "new/a b.py").read_bytes()


@pytest.mark.parametrize("granted", [False, True])
def test_a_symlink_leads_only_where_a_command_can_go(work, secret, enforced, granted):
    (work / "file").symlink_to(secret)
    (work / "folder").symlink_to(secret.parent)
    backend = AgentExecBackend(profile="dev", write=[secret.parent] * granted, **enforced)
    for path in (str(secret), f"{work}/file", f"{work}/folder/secret", f"{work}/../outside/secret"):
        for answer in (
            backend.read(path),
            backend.download_files([path]),
            backend.grep("hunt", path),
        ):
            assert ("hunter2" in str(answer)) == granted
    assert ("hunter2" in str(backend.grep("hunt"))) == granted
    for answer in (backend.ls(f"{work}/folder"), backend.glob("*", f"{work}/folder")):
        assert ("secret" in str(answer)) == granted
    backend.edit(f"{work}/file", "hunter2", "edited")
    assert (secret.read_text() == "edited\n") == granted
    backend.write(f"{work}/folder/written", "x")
    backend.upload_files([(f"{work}/folder/sub/uploaded", b"x")])
    backend.delete(f"{work}/folder/secret")
    assert sorted(os.listdir(secret.parent)) == (["sub", "written"] if granted else ["secret"])


def test_the_callers_environment_and_launcher_are_out_of_reach(top, work, enforced, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    launcher = shutil.copy(launcher_path(), top / "outside")
    backend = AgentExecBackend(profile="dev", launcher=launcher, **enforced)
    wanted = [f"/proc/{pid}/environ" for pid in ("self", 1, os.getpid())]
    assert "hunter2" not in str(backend.download_files(wanted))
    assert backend.write("/proc/self/exe", "x").error
    assert backend.execute("echo alive").output == "alive\n"


def test_hidden_protected_and_read_only_paths(work):
    for name in (".env", ".envrc", "plain"):
        (work / name).write_text("hunter2")
    backend = AgentExecBackend(profile="dev")
    assert backend.download_files([f"{work}/.env"])[0].error == "permission_denied"
    assert paths(backend.grep("hunter2").matches) == [f"{work}/.envrc", f"{work}/plain"]
    assert backend.upload_files([(f"{work}/.envrc", b"x")])[0].error == "permission_denied"
    assert "Read-only" in AgentExecBackend().write(f"{work}/plain", "x").error
    assert {path.read_text() for path in work.iterdir()} == {"hunter2"}


def test_a_launcher_inside_a_drafted_workspace(top, work):
    backend = AgentExecBackend(launcher=shutil.copy(launcher_path(), work), draft=top / "draft")
    assert backend.write(f"{work}/new", "text").error is None
    assert backend.execute("cat new").output == "text" and not (work / "new").exists()


def test_delete_obeys_the_rules_for_rm(work, rules):
    (work / "d").mkdir()
    (work / "d" / "it's").touch()
    assert "needs approval" in AgentExecBackend(profile=rules).delete(f"{work}/d").error
    backend = AgentExecBackend(profile="dev")
    assert backend.delete(f"{work}/d/it's").error is backend.delete(f"{work}/d").error is None
    assert "No such file" in backend.delete(f"{work}/d").error and not os.listdir(work)


def test_operations_are_in_the_audit_log(top, work):
    AgentExecBackend(profile="dev", audit=top / "log").write(f"{work}/f", "x")
    records = [json.loads(line) for line in (top / "log").read_text().splitlines()]
    assert any({"write", f"{work}/f"} <= set(record.get("argv", [])) for record in records)


def test_a_models_timeout_cannot_lift_the_profiles(work):
    backend = AgentExecBackend(timeout=0.2)
    assert [backend.execute("sleep 100", timeout=it).exit_code for it in (0, 3600)] == [124, 124]
    assert AgentExecBackend().execute("sleep 100", timeout=1).exit_code == 124


def test_odd_files_and_paths_get_an_error_and_never_block(work):
    os.mkfifo(work / "pipe")
    (work / "loop").symlink_to("loop")
    with open(work / "sparse", "wb") as file:
        file.truncate(1 << 36)
    backend = AgentExecBackend(profile="dev")
    odd = [
        f"{work}/pipe",
        f"{work}/loop",
        str(work),
        "/dev/zero",
        "/a\0b",
        "/" + "a" * 200_000,
        "x",
    ]
    for path in odd:
        assert backend.read(path).error and backend.write(path, "x").error
        assert backend.edit(path, "a", "b").error and backend.download_files([path])[0].error
    assert "too large" in backend.download_files([f"{work}/sparse"])[0].error
    assert "too large" in backend.edit(f"{work}/sparse", "a", "b").error
    assert backend.grep("x").matches == [] and backend.glob("../*").error


def test_a_name_that_is_not_utf8_is_searched_and_shown_as_valid_text(work):
    (work / os.fsdecode(b"caf\xe9\n.txt")).write_text("needle")
    assert paths(AgentExecBackend().grep("needle").matches) == [f"{work}/caf\ufffd\n.txt"]


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\r\n", "a", "x\ny", b"x\r\ny\r\nb\r\n"),
        (b"a\nb\r\n", "a\nb", "x\ny", b"x\ny\r\n"),
        (b"\xef\xbb\xbfa\n", "a", "", b"\xef\xbb\xbf\n"),
        (b"caf\xe9 a1", "a1", "b", b"caf\xe9 b"),
    ],
)
def test_an_edit_keeps_the_rest_of_the_file_and_its_mode(work, before, old, new, after):
    (work / "f").write_bytes(before)
    (work / "f").chmod(0o750)
    assert AgentExecBackend(profile="dev").edit(f"{work}/f", old, new).occurrences == 1
    assert ((work / "f").read_bytes(), (work / "f").stat().st_mode & 0o777) == (after, 0o750)


def test_parallel_edits_of_one_file_all_land(work):
    (work / "f").write_text("".join(f"<{n}>" for n in range(16)))
    backend = AgentExecBackend(profile="dev")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: backend.edit(f"{work}/f", f"<{n}>", "."), range(16)))
    assert (work / "f").read_text() == "." * 16


@pytest.mark.parametrize("seed", range(4))
def test_pages_give_every_line_once(work, seed):
    rng = random.Random(seed)
    lines = [rng.choice("aé🦀") * rng.choice([0, 1, 80, 60_000]) for _ in range(150)] + ["last"]
    ending = ["\n", "\r\n"][seed % 2]
    (work / "f").write_bytes((ending.join(lines) + ending * (seed // 2)).encode())
    backend, offset, seen = AgentExecBackend(), 0, []
    while offset is not None:
        page = backend.read(f"{work}/f", offset, rng.choice([1, 7, 2000]))
        assert page.start_line == offset + 1 and page.total_lines in (None, len(lines))
        seen += content(page).split("\n")[: page.end_line - offset]
        offset = page.next_offset
    assert seen == lines


def test_a_line_longer_than_a_page_does_not_stop_reading(work):
    (work / "f").write_text("x" * 3_000_000 + "needle\nnext\n")
    backend = AgentExecBackend()
    first = backend.read(f"{work}/f")
    assert "truncated" in content(first) and first.next_offset == 1
    assert content(backend.read(f"{work}/f", 1)) == "next"
    (match,) = backend.grep("needle").matches
    assert match["text"].endswith("needle") and len(match["text"]) <= 2000


def test_searches_follow_the_protocol(work):
    for name in ("top.py", "src/deep/a.py", "src/b.txt", ".git/c.py", ".hidden.py"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("needle\n")
    backend = AgentExecBackend()

    def names(result):
        return [path.removeprefix(f"{work}/") for path in paths(result.matches)]

    assert names(backend.glob("*.py")) == [".git/c.py", "src/deep/a.py", "top.py"]
    assert names(backend.glob("/*.py")) == ["top.py"]
    assert names(backend.glob("src/**/*.{py,txt}")) == ["src/b.txt", "src/deep/a.py"]
    assert names(backend.grep("needle", glob="*.py")) == ["src/deep/a.py", "top.py"]
    assert names(backend.grep("needle", f"{work}/.git")) == [".git/c.py"]
    assert names(backend.grep("needle", f"{work}/top.py")) == ["top.py"]
    capped = [backend.grep("needle", max_count=most) for most in (3, 4)]
    assert [(len(it.matches), it.truncated) for it in capped] == [(3, True), (4, False)]
    assert "not found" in backend.grep("needle", f"{work}/missing").error


def test_a_deep_agent_works_and_can_read_what_was_offloaded(work, enforced):
    calls = [
        ("write_file", {"file_path": f"{work}/a.txt", "content": "hello\n"}),
        ("execute", {"command": "cat a.txt"}),
        ("execute", {"command": "seq 100000"}),
        ("read_file", {"file_path": "/large_tool_results/2-0", "offset": 50_000, "limit": 1}),
        ("glob", {"pattern": "*.txt"}),
        ("grep", {"pattern": "hello"}),
    ]
    backend = AgentExecBackend(profile="dev", **enforced)
    agent = create_deep_agent(Scripted(turns=[[call] for call in calls]), backend=backend)
    said = [message.text for message in replies(agent.invoke({"messages": "go"}))]
    assert "hello" in said[1] and len(said[2]) < 10_000 and "50001" in said[3]
    assert f"{work}/a.txt" in said[4] and f"{work}/a.txt" in said[5]
    assert os.listdir(work) == ["a.txt"]
