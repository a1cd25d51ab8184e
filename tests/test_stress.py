"""Many launches at once, a tenth of them killed at a random instant.

$AGENT_EXEC_STRESS_LAUNCHES sets how many.
"""

import os
import random
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import PATIENCE, eventually, processes_with, unique_seconds

LAUNCHES = int(os.environ.get("AGENT_EXEC_STRESS_LAUNCHES", "320"))
AT_ONCE = 64


def leftovers(pids):
    folders = [*Path("/tmp").glob("agent-exec-*/agent-exec-*")]
    found = subprocess.run(
        ["find", "/sys/fs/cgroup", "-name", "agent-exec-*"], capture_output=True, text=True
    )
    names = [*map(str, folders), *found.stdout.split()]
    return [name for name in names if int(re.findall(r"\d+", name)[-1]) in pids]


def test_no_hang_no_wrong_status_and_no_leak(each_box):
    box = each_box
    box.write(".env", "key")
    gated = box.profile("[commands]\ndeny = ['git push']")
    mark = unique_seconds()

    def launch(index):
        chance = random.Random(index)
        status = chance.randrange(100)
        is_doomed = index % 10 == 0
        # Half of the doomed would run on, so that some are killed however fast the machine is.
        ending = "wait" if index % 20 == 0 else f"exit {status}"
        options = ("-p", gated) if index % 3 == 0 else ()
        words = box.argv(*options, "-c", f"sleep {mark} & echo {index}; {ending}")
        if is_doomed:
            # Python's threads wake too late for this. The killer holds the pipes, so the pid is not reused.
            delay = 10 ** chance.uniform(-4, -0.5)
            words = ["sh", "-c", f'(sleep {delay:.6f}; kill -9 $$) & exec "$@"', "sh", *words]
        with subprocess.Popen(words, **box.settings({})) as launcher:
            # Returns only once no descriptor of its pipes is left open anywhere.
            output = launcher.communicate(timeout=PATIENCE)
        was_killed = is_doomed and launcher.returncode == -signal.SIGKILL
        if not was_killed:
            assert (launcher.returncode, output) == (status, (f"{index}\n", ""))
        return launcher.pid, was_killed

    with ThreadPoolExecutor(AT_ONCE) as pool:
        ended = list(pool.map(launch, range(LAUNCHES)))
    killed = sum(was_killed for _, was_killed in ended)
    print(f"{LAUNCHES} launches, {killed} killed before they ended")
    assert killed >= LAUNCHES // 20
    eventually(lambda: not processes_with(mark))
    # The next launch sweeps what killed ones left.
    pids = {pid for pid, _ in ended}
    eventually(lambda: box.run("--", "true") and not leftovers(pids))
    assert os.listdir(box.workspace) == [".env"]
