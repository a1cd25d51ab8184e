"""The latency that a sandbox adds to /usr/bin/true, beside bubblewrap's."""

from .harness import TRUE, Bench, medians


def run(bench: Bench) -> None:
    cases = {"bare": [TRUE], "bubblewrap": bench.bubblewrap(TRUE)}
    for profile in ("readonly", "dev"):
        cases[profile] = bench.launcher("-p", profile, "--", TRUE)
    times = medians(cases, rounds=500)
    for name, time in times.items():
        bench.report(name, time, "ms")
    for profile in ("readonly", "dev"):
        ratio = (times[profile] - times["bare"]) / (times["bubblewrap"] - times["bare"])
        target = 0.67 if bench.caller == "root" else 0.5
        bench.report(f"{profile}: added latency, of bubblewrap's", ratio, at_most=target)
