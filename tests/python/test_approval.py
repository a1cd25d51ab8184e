import asyncio
import os

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_agent_exec import AgentExecApproval, AgentExecBackend, AgentExecTool, shell_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from scripted import Scripted, replies, typing_in

CONFIG = {"configurable": {"thread_id": "1"}}
APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "keep it"}


def edit(line):
    return {"type": "edit", "edited_action": {"name": "shell", "args": {"command": line}}}


@pytest.fixture(autouse=True)
def files(work):
    for name in "ab":
        (work / name).touch()


@pytest.fixture(params=["sync", "async"])
def step(request):
    def step(agent, answer=None):
        given = {"messages": "go"} if answer is None else Command(resume=answer)
        if request.param == "sync":
            return agent.invoke(given, CONFIG)
        return asyncio.run(agent.ainvoke(given, CONFIG))

    return step


def guarded(model, tool, before=(), after=(), saver=None):
    middleware = [*before, AgentExecApproval(tool), *after]
    return create_agent(model, [tool], middleware=middleware, checkpointer=saver or InMemorySaver())


def left():
    return "".join(sorted(os.listdir()))


def test_only_ask_lines_pause(rules, step):
    agent = guarded(typing_in("ls", "git push", "rm a; git push", ""), AgentExecTool(profile=rules))
    state = step(agent)
    assert "__interrupt__" not in state
    assert [it.artifact["status"] for it in replies(state)] == [
        "exited",
        "denied",
        "denied",
        "error",
    ]


@pytest.mark.parametrize(
    ("answer", "files_left", "said"),
    [
        (APPROVE, "bc", "[exit code 0]"),
        (REJECT, "ab", "keep it"),
        (edit("rm b"), "a", "[exit code 0]"),
        (edit("echo instead"), "ab", "instead\n"),
        (edit("rm b; git push"), "ab", "open a pull request"),
    ],
)
def test_each_answer(rules, step, answer, files_left, said):
    agent = guarded(typing_in("mkdir c && rm a*"), AgentExecTool(profile=rules))
    (pause,) = step(agent)["__interrupt__"]
    assert "`rm a*`" in pause.value["description"] and left() == "ab"
    (reply,) = replies(step(agent, answer))
    assert left() == files_left and said in reply.text


def test_a_rejected_line_never_runs_although_the_profile_now_allows_it(rules, step):
    saver, model = InMemorySaver(), typing_in("rm a")
    assert step(guarded(model, AgentExecTool(profile=rules), saver=saver))["__interrupt__"]
    state = step(guarded(model, AgentExecTool(profile="dev"), saver=saver), REJECT)
    assert left() == "ab" and replies(state)[0].status == "error"


def test_a_yes_is_for_one_call(rules, step):
    agent = guarded(typing_in("rm -f a", "touch a", "rm -f a"), AgentExecTool(profile=rules))
    step(agent)
    assert step(agent, APPROVE)["__interrupt__"] and left() == "ab"


def test_parallel_calls_get_their_own_answers_and_run_once(rules, step):
    turn = [("shell", {"command": line}) for line in ("rm a", "rm b", "echo x >> c")]
    agent = guarded(Scripted(turns=[turn]), AgentExecTool(profile=rules))
    pauses = {it.value["args"]["command"]: it.id for it in step(agent)["__interrupt__"]}
    step(agent, {pauses["rm a"]: REJECT, pauses["rm b"]: APPROVE})
    assert left() == "ac" and os.path.getsize("c") == 2


@pytest.mark.parametrize("place", ["before", "after"])
def test_another_reviewers_edit_cannot_skip_the_rules(rules, step, place):
    other = {place: [HumanInTheLoopMiddleware({"shell": True})]}
    agent = guarded(typing_in("ls"), AgentExecTool(profile=rules), **other)
    step(agent)
    state = step(agent, {"decisions": [edit("rm a")]})
    assert "needs approval" in replies(state)[0].text and left() == "ab"


def test_a_yes_does_not_cover_what_the_line_hides(work, rules, step):
    (work / "b").write_text("rm b\n")
    agent = guarded(typing_in("rm a; sh b"), AgentExecTool(profile=rules))
    step(agent)
    assert replies(step(agent, APPROVE))[0].artifact["status"] == "needs_approval" and left() == "b"


def test_the_reviewer_is_shown_text(rules, step):
    agent = guarded(typing_in("rm 'a\x1b[2K\r\u202e'"), AgentExecTool(profile=rules))
    description = step(agent)["__interrupt__"][0].value["description"]
    assert description.replace("\n", "").isprintable()


def test_the_stock_tool(rules, step):
    model = Scripted(turns=[[("terminal", {"commands": ["ls", "rm a"]})]])
    agent = guarded(model, shell_tool(profile=rules))
    assert step(agent)["__interrupt__"] and left() == "ab"
    step(agent, APPROVE)
    assert left() == "b"


def test_a_deep_agent(work, rules, step):
    backend = AgentExecBackend(profile=rules)
    turns = [[("execute", {"command": "rm a"})], [("delete", {"file_path": f"{work}/./b"})]]
    agent = create_deep_agent(
        Scripted(turns=turns),
        backend=backend,
        middleware=[AgentExecApproval(backend)],
        checkpointer=InMemorySaver(),
    )
    assert step(agent)["__interrupt__"] and left() == "ab"
    assert step(agent, APPROVE)["__interrupt__"] and left() == "b"
    step(agent, APPROVE)
    assert left() == ""


def test_it_refuses_what_it_cannot_guard():
    with pytest.raises(TypeError, match="AgentExecTool"):
        AgentExecApproval(object())
