"""What the exec gate and the pre-check cost."""

from .harness import TRUE, Bench, Words, medians

# No rule of FEW can apply to the first, so it is not parsed. The second always is.
LINES = {
    "a typical line": "cd . && git status --short | head -20",
    "a line that names a rule's words": "cd . && git status --short | head -20 # no push",
}
LOOP = f"for i in {{1..500}}; do {TRUE} $i; done"
FEW = {
    "deny rules": 'deny = ["git push", "rm -r", "find -delete", "git reset --hard"]',
    "an allow list": 'default = "deny"\nallow = ["true", "git status", "head"]',
}
TOOLS = [f"tool{number}" for number in range(1000)]
MANY = {
    "1,000 denied programs": f"deny = {TOOLS}",
    "1,000 deny rules for git": f"deny = {[f'git {tool} --flag' for tool in TOOLS]}",
    "1,000 allow rules": f'default = "deny"\nallow = {[*TOOLS[2:], "git", "head"]}',
}


def run(bench: Bench) -> None:
    def under(name: str, commands: str, line: str) -> Words:
        profile = bench.top / f"{name}.toml"
        profile.write_text(f'extends = "dev"\n[commands]\n{commands}\n')
        return bench.launcher("-p", profile, "-c", line)

    def times(
        title: str, line: str, profiles: dict[str, str], rounds: int
    ) -> tuple[float, dict[str, float]]:
        cases = {
            name: under(name, text, line) for name, text in {"ungated": "", **profiles}.items()
        }
        gated = medians(cases, rounds=rounds)
        ungated = gated.pop("ungated")
        bench.report(f"{title}, ungated", ungated, "ms")
        return ungated, gated

    ungated, gated = times("500 execs", LOOP, FEW, 12)
    for name, time in gated.items():
        bench.report(f"  with {name}, of ungated", time / ungated, at_most=1.10)

    for title, line in LINES.items():
        ungated, gated = times(title, line, FEW | MANY, 120)
        for name, time in gated.items():
            bench.report(
                f"  added by {name}", time - ungated, "ms", at_most=3 if name in MANY else 0.5
            )
