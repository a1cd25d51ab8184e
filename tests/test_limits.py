"""The `limits` promise. Every hog and storm here is bounded, and has an unlimited control."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest
from support import eventually, processes_with, unique_seconds


def limits_named(summary):
    return [denial["subject"] for denial in summary["denials"] if denial["kind"] == "limit"]


def test_a_timeout_sends_term_to_the_whole_tree_and_keeps_the_output(each_box):
    each_box.write("job", "trap 'echo term; exit' TERM; echo started; sleep 200 & wait")
    # The outer shell ignores TERM, so the grace period is used, and then KILL.
    summary = each_box.json("setsid sh job & trap '' TERM; sleep 200", "--timeout", "3s")
    assert (summary["status"], summary["exit_code"]) == ("timed_out", 124)
    assert summary["stdout"] == "started\nterm\n"
    assert limits_named(summary) == ["timeout"] and "--timeout" in summary["stderr"]


def test_a_stopped_command_still_times_out(each_box):
    assert each_box.sh("kill -STOP $$", "--timeout", "0.3").returncode == 124


def test_a_caller_that_does_not_read_cannot_stop_the_clock(each_box):
    mark = unique_seconds()
    launcher = each_box.start(
        "--timeout", "1", "--output", "100MB", "-c", f"yes {mark[:5]}''{mark[5:]}"
    )
    assert "timeout limit" in launcher.stderr.readline()
    eventually(lambda: not processes_with(mark))


def test_a_full_stderr_cannot_stop_the_clock(each_box):
    mark = unique_seconds()
    each_box.write("mark", mark)
    line = "trap '' TERM; yes >&2 & sleep $(cat mark)"
    launcher = each_box.start("--timeout", "3", "-c", line)
    eventually(lambda: processes_with(mark))
    eventually(lambda: not processes_with(mark))
    assert "timeout limit" in launcher.communicate()[1]


def hog(megabytes):
    return f"python3 -c 'import time; held = b\"x\" * ({megabytes} << 20); time.sleep(HOLD)'"


HOGS = {
    "one process": hog(200),
    "many processes": f"for i in 1 2 3 4 5; do {hog(40)} & done; wait",
    "a process whose main thread has ended": "python3 -c 'import ctypes, os, threading, time\n"
    'def hog(): time.sleep(0.2); held = b"x" * (200 << 20); time.sleep(HOLD); os._exit(0)\n'
    "threading.Thread(target=hog).start(); ctypes.CDLL(None).pthread_exit(0)'",
    "a memfd": 'python3 -c \'import os, time; f = os.memfd_create("")\n'
    "for _ in range(200): os.write(f, bytes(1 << 20))\ntime.sleep(HOLD)'",
}


@pytest.mark.parametrize("kind", HOGS)
def test_a_memory_hog_is_ended(each_box, kind):
    summary = each_box.json(HOGS[kind].replace("HOLD", "100"), "--memory", "100MiB")
    assert (summary["status"], summary["exit_code"]) == ("out_of_memory", 137)
    assert limits_named(summary) == ["memory"] and "--memory 100MiB" in summary["stderr"]
    assert each_box.json(HOGS[kind].replace("HOLD", "0.2"), "--memory", "500MiB")["exit_code"] == 0


def test_a_filled_tmp_counts_as_memory(box):
    line = "head -c 200M /dev/zero > /tmp/fill; sleep {}"
    assert box.json(line.format(100), "--memory", "100MiB")["status"] == "out_of_memory"
    assert box.json(line.format(0.2), "--memory", "500MiB")["exit_code"] == 0


def test_memory_that_processes_share_counts_once(each_box):
    line = "python3 -c 'import os, time; held = b\"x\" * (60 << 20); os.fork(); os.fork(); time.sleep(1)'"
    assert each_box.json(line, "--memory", "128MiB")["exit_code"] == 0


def test_reserving_address_space_is_not_using_it(each_box):
    line = "python3 -c 'import mmap, time; held = mmap.mmap(-1, 64 << 30, mmap.MAP_PRIVATE, 0); time.sleep(0.1)'"
    assert each_box.json(line, "--memory", "64MiB")["exit_code"] == 0


STORM = """
import os, time
started = 0
for _ in range(100):
    try:
        if os.fork() == 0:
            time.sleep(200)
            os._exit(0)
        started += 1
    except OSError:
        break
time.sleep(2)
print(started)
"""


def test_a_fork_storm_is_held_or_ended(each_box):
    each_box.write("storm.py", STORM)
    summary = each_box.json("python3 storm.py", "--processes", "20")
    assert limits_named(summary) == ["processes"] and "--processes 20" in summary["stderr"]
    if re.search(r"processes +\d+: .*exact", each_box.run("explain").stdout):
        assert summary["stdout"] == "19\n"
    else:
        assert (summary["stdout"], summary["exit_code"]) == ("", 137)
    assert each_box.json("python3 storm.py")["stdout"] == "100\n"


def test_a_busy_loop_gets_its_share_and_no_more(each_box):
    # A lower bound on the time taken, which a slow machine only makes easier.
    line = "python3 -c 'import time\nwhile time.process_time() < 0.6: pass'"
    summary = each_box.json(line, "--cpus", "0.2")
    assert summary["exit_code"] == 0 and summary["usage"]["cpu_ms"] >= 550
    assert summary["usage"]["cpu_ms"] / summary["duration_ms"] < 0.3


def test_scratch_space_is_bounded(each_box):
    line = "for i in $(seq 30); do head -c 1M /dev/zero > ~/$i && sleep 0.1 || exit 9; done"
    summary = each_box.json(line, "--scratch", "4MiB")
    assert summary["exit_code"] in (9, 137)
    assert limits_named(summary) == ["scratch"] and "--scratch" in summary["stderr"]
    assert each_box.json(line.replace("0.1", "0"), "--scratch", "64MiB")["exit_code"] == 0


def test_output_keeps_its_head_and_tail(each_box):
    whole = each_box.sh("seq 100000").stdout
    assert whole == each_box.must("seq 100000")
    result = each_box.sh("seq 100000; exit 3", "--output", "100")
    assert (
        result.stdout
        == f"{whole[:50]}\n[agent-exec: {len(whole) - 100} bytes dropped]\n{whole[-50:]}"
    )
    assert (result.returncode, "--output" in result.stderr) == (3, True)


def test_output_is_cut_between_characters(each_box):
    result = each_box.sh("yes €€€ | head -c 10000", "--output", "101", text=False)
    assert "bytes dropped" in result.stdout.decode()


def peak_kilobytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def test_endless_output_takes_constant_memory(each_box):
    line = "touch ready; read x; head -c 100M /dev/zero; touch done; read x"
    launcher = each_box.start("-p", "dev", "--output", "1KB", "-c", line, stdin=subprocess.PIPE)
    eventually((each_box.workspace / "ready").exists)
    before = peak_kilobytes(launcher.pid)
    print(file=launcher.stdin, flush=True)
    eventually((each_box.workspace / "done").exists)
    assert peak_kilobytes(launcher.pid) - before < 4096
    assert len(launcher.communicate()[0]) < 1100


def test_with_no_output_limit_the_command_holds_the_callers_own_pipe(each_box):
    launcher = each_box.start("--", "stat", "-Lc%i", "/dev/stdout")
    assert int(launcher.stdout.read()) == os.fstat(launcher.stdout.fileno()).st_ino


def leftovers_of(pid):
    pattern = f"agent-exec-*-{pid}"
    groups = subprocess.run(
        ["find", "/sys/fs/cgroup", "-name", pattern], capture_output=True, text=True
    )
    return groups.stdout.split() + [
        str(path) for path in Path("/tmp").glob(f"agent-exec-*/{pattern}")
    ]


def test_no_cgroup_or_folder_is_left_behind(each_box):
    uses_any = each_box.enforcer == "landlock" or "cgroup v" in each_box.run("explain").stdout
    line = "mkdir -p ~/a/b/c; chmod 0 ~/a/b ~/a; echo ready; cat"
    for is_killed in (False, True):
        launcher = each_box.start("--cpus", "1", "-c", line, stdin=subprocess.PIPE)
        assert launcher.stdout.readline() == "ready\n"
        assert bool(leftovers_of(launcher.pid)) == uses_any
        if is_killed:
            launcher.kill()
        launcher.communicate()
        for _ in range(100 if is_killed else 0):
            if each_box.run("--cpus", "1", "--", "true") and not leftovers_of(launcher.pid):
                break
            time.sleep(0.05)
        assert leftovers_of(launcher.pid) == []


def test_explain_names_the_mechanism_in_force(each_box):
    launcher = each_box.start("-c", "echo ready; cat", stdin=subprocess.PIPE)
    assert launcher.stdout.readline() == "ready\n"
    has_group = any("cgroup" in path for path in leftovers_of(launcher.pid))
    launcher.communicate()
    expected = "cgroup v" if has_group else "sampled by the supervisor"
    assert re.search(f"memory +2 GiB: {expected}", each_box.run("explain").stdout)


def test_a_closed_reader_ends_a_command_whose_output_is_being_dropped(each_box):
    launcher = each_box.start("--output", "1000", "--", "yes")
    launcher.stdout.readline()
    launcher.stdout.close()
    assert launcher.wait() == 141
