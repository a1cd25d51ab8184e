"""Many launches at once, a tenth of them killed at a random instant.

$AGENT_EXEC_STRESS_LAUNCHES sets how many.
"""

import os
import random
import re
import signal
import subprocess
import time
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
    recent_duration = 0.05

    def launch(index):
        nonlocal recent_duration
        chance = random.Random(index)
        status = chance.randrange(100)
        line = f"sleep {mark} & echo {index}; exit {status}"
        started = time.monotonic()
        options = ("-p", gated) if index % 3 == 0 else ()
        with subprocess.Popen(box.argv(*options, "-c", line), **box.settings({})) as launcher:
            is_killed = index % 10 == 0
            if is_killed:
                time.sleep(chance.uniform(0, recent_duration))
                launcher.kill()
            # Returns only once no descriptor of its pipes is left open anywhere.
            output = launcher.communicate(timeout=PATIENCE)
        if not is_killed:
            recent_duration = time.monotonic() - started
        if not (is_killed and launcher.returncode == -signal.SIGKILL):
            assert (launcher.returncode, output) == (status, (f"{index}\n", ""))
        return launcher.pid, launcher.returncode == -signal.SIGKILL

    with ThreadPoolExecutor(AT_ONCE) as pool:
        ended = list(pool.map(launch, range(LAUNCHES)))
    killed = sum(was_killed for _, was_killed in ended)
    print(f"{LAUNCHES} launches, {killed} killed before they ended")
    assert killed > 0
    eventually(lambda: not processes_with(mark))
    # The next launch sweeps what killed ones left.
    pids = {pid for pid, _ in ended}
    eventually(lambda: box.run("--", "true") and not leftovers(pids))
    assert os.listdir(box.workspace) == [".env"]
