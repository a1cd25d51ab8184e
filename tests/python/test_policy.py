from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ShellToolMiddleware
from langchain_agent_exec import AgentExecError, AgentExecPolicy
from scripted import Scripted, replies, typing_in
from support import eventually, processes_with, unique_seconds

RESTART = [("shell", {"restart": True})]


def session(model, policy, *root, **settings):
    middleware = ShellToolMiddleware(*root, execution_policy=policy, **settings)
    state = create_agent(model, middleware=[middleware]).invoke({"messages": "go"})
    return [message.content for message in replies(state)]


def test_the_shell_lasts_and_is_confined(work, secret, enforced):
    lines = ["mkdir d; cd d; x=1", "echo $x $PWD", f"cat {secret}"]
    said = session(typing_in(*lines), AgentExecPolicy(profile="dev", **enforced), work)
    assert said[1] == f"1 {work}/d\n" and "hunter2" not in said[2]
    assert "hunter2" in session(typing_in(lines[2]), None, work)[0]


def test_rules_hold_inside_the_shell(work, rules, enforced):
    (work / "f").touch()
    lines = ["echo pipe | xargs mkfifo", "c=rm; $c f", "echo alive"]
    said = session(typing_in(*lines), AgentExecPolicy(profile=rules, **enforced), work)
    assert "Exit code: 126" in said[0] and "Exit code: 126" in said[1] and "alive" in said[2]
    assert [path.name for path in work.iterdir()] == ["f"]
    session(typing_in(*lines), AgentExecPolicy(profile="dev", **enforced), work)
    assert [path.name for path in work.iterdir()] == ["pipe"]


def test_a_default_deny_profile(top, work):
    profile = top / "few.toml"
    profile.write_text('[commands]\ndefault = "deny"\nallow = ["wc"]\n')
    said = session(typing_in("echo a | wc -l", "id"), AgentExecPolicy(profile=profile), work)
    assert said[0] == "1\n" and "Exit code: 126" in said[1]


def test_the_workspace_and_the_environment(work, monkeypatch):
    monkeypatch.setenv("WITHHELD", "no")
    model = typing_in(
        "pwd", "echo $GIVEN$WITHHELD; python -c 'import sys; print(sys.prefix > \"\")'"
    )
    assert "/langchain-shell-" in session(model, AgentExecPolicy())[0]
    said = session(model, AgentExecPolicy(workspace=work), env={"GIVEN": "yes"})
    assert said == [f"{work}\n", "yes\nTrue\n"]


def test_the_profiles_limits_for_one_run_do_not_end_the_shell(top, work):
    profile = top / "short.toml"
    profile.write_text('[limits]\ntimeout = "0.1s"\noutput = 100\n')
    said = session(
        typing_in("sleep 0.5; seq 90", "echo alive"), AgentExecPolicy(profile=profile), work
    )
    assert said[0].split() == [str(n) for n in range(1, 91)] and said[1] == "alive\n"
    with pytest.raises(TypeError, match="command_timeout="):
        AgentExecPolicy(timeout=5)


@pytest.mark.parametrize("drafted", [False, True])
def test_restarts_end_the_old_shell_and_give_a_working_one(top, work, drafted):
    seconds = unique_seconds()
    first, second, hang, last = typing_in(
        f"x=1; sleep {seconds} &", "echo [$x]", f"sleep {seconds}", "echo alive"
    ).turns
    policy = AgentExecPolicy(command_timeout=3, draft=top / "draft" if drafted else None)
    said = session(Scripted(turns=[first, RESTART, second, hang, last]), policy, work)
    assert said[2] == "[]\n" and "timed out" in said[3] and said[4] == "alive\n"
    eventually(lambda: not processes_with(seconds))


def test_the_shell_outlives_the_thread_that_started_it(work):
    with ThreadPoolExecutor(1) as pool:
        shell = pool.submit(
            AgentExecPolicy().spawn, workspace=work, env={}, command=["bash"]
        ).result()
    assert shell.communicate("sleep 0.2; echo alive\n") == ("alive\n", "")


@pytest.mark.parametrize(
    ("options", "settings", "cause"),
    [
        ({"profile": "nowhere"}, {}, "nowhere"),
        ({"profile": "strict"}, {}, "refused `/bin/bash`"),
        ({}, {"shell_command": "/bin/nosh"}, "nosh"),
        ({"startup_timeout": 0.2}, {"shell_command": ["sleep", "100"]}, "did not answer"),
    ],
)
def test_a_set_up_error_is_raised_with_its_cause(work, options, settings, cause):
    with pytest.raises(AgentExecError, match=cause):
        session(typing_in("true"), AgentExecPolicy(**options), work, **settings)
