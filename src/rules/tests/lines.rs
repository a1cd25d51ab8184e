use super::super::line::Line;
use super::super::word::can_become;
use super::*;
use Verdict::{Allow, Ask, Deny};

#[test]
fn a_literal_denied_command_is_found_wherever_it_stands() {
    let rules = Host::with("").rules("deny=['git push']");
    let lines = [
        "touch a && git push",
        "a | git push",
        "echo \"$(git push)\"",
        "echo `git push`",
        "cat <(git push)",
        "if a; then (git push); fi",
        "A=1 /usr/bin/git -C \"$x\" push $remote",
        "a; 'git' pu\"sh\"",
        "a; g\\it \\\n push",
        "cat <<EOF\n$(git push)\nEOF",
        "cat <<'EOF' && git push\ntext\nEOF",
        "a; time git push",
        "a; env A=1 timeout 5 git push",
        "a | xargs -r -n 1 git push",
        "find . -exec git push \\;",
        "bash -lc 'touch a; git push'",
    ];
    expect(&rules, Deny, &lines);
}

#[test]
fn data_and_what_cannot_be_read_are_not_refused() {
    let rules = Host::with("").rules("deny=['git push', 'echo']");
    let lines = [
        "a 'git push'; b \"git push\"",
        "a # git push",
        "cat <<EOF\ngit push\nEOF",
        "cat <<'EOF'\n$(git push)\nEOF",
        "cat <<\\EOF\n$(git push)\nEOF",
        "cat <<E\"O\"F\n$(git push)\nEOF",
        "cat <<EOF\n\\$(git push)\nEOF",
        "a '$(git push)'; b \"\\$(git push)\"",
        "git() { a; }; git push",
        "command -v git push",
        "x=push; git $x",
        "a; git push\\\ned",
        "echo a; echo b",
        "a; git push; if",
    ];
    expect(&rules, Allow, &lines);
}

#[test]
fn under_default_deny_only_what_is_certain_is_refused() {
    let host = Host::with("git ls make");
    let rules = host.rules("default='deny'\nallow=['git status', 'ls']");
    let lines = [
        "cd x && ls | ls",
        "git $verb",
        "git 2>/dev/null status",
        "git >f status",
        "git <<EOF status\nEOF",
        "$tool x",
        "f() { ls; }; f",
        "f() { ls; }; export -f f; bash -c f",
        "time { ls; }",
        "if ! { ls; }; then ls; fi",
        "if ! (( 0 )); then ls; fi",
        "source x && deactivate",
        "[ -f x ] && printf a || test -d y",
        "export A=1; for a in b; do read c; done",
    ];
    expect(&rules, Allow, &lines);
    expect(
        &rules,
        Deny,
        &[
            "ls; make",
            "git log $x",
            "source x; make",
            "git log >f 2>&1 && ls",
        ],
    );
}

#[test]
fn a_yes_covers_what_the_listed_commands_can_become() {
    let rules = Host::with("").rules("ask=['rm -r']");
    let check = check(&rules, "rm -r a; rm -r build/*; rm b");
    let subjects: Vec<_> = check.denials.iter().map(|it| &it.subject).collect();
    assert_eq!(subjects, ["rm -r a", "rm -r build/*"]);
    let covers = |args| {
        let args = words(args);
        check.foreseen.covers(
            &Question {
                rule: 0,
                args: args.clone(),
            },
            &args,
        )
    };
    assert!(covers("-r a") && covers("-r build/x build/y"));
    assert!(!covers("-r b") && !covers("-r a b") && !covers("-r build/x src"));
}

#[test]
fn default_ask_asks_once_unless_all_is_allowed() {
    let rules = Host::with("ls sh").rules("default='ask'\nallow=['ls']");
    expect(&rules, Allow, &["ls", "cd x && ls | ls", "sh"]);
    for line in [
        "a | b; c",
        "echo a > file",
        "ls; $x",
        "sh script",
        "sh -c 'a'",
    ] {
        let check = check(&rules, line);
        assert_eq!((check.verdict, check.denials.len()), (Ask, 1), "{line}");
    }
}

#[test]
fn shell_syntax_is_refused_by_name_without_a_shell() {
    let check = check(&Host::with("").rules("shell=false"), "ls | wc");
    assert_eq!(check.verdict, Deny);
    assert!(check.denials[0].reason.contains("`|`"));
}

/// Bash runs each random line with no program on PATH, and reports every command that it tries.
#[test]
fn each_command_read_from_a_line_is_one_that_bash_starts() {
    #[rustfmt::skip]
    const PIECES: [&str; 33] = [
        " a", " a", " b", " c", "a", "b", " ", ";", "\n", "| ", "'", "\"", "\\", "\\\n", " \\\n",
        " #", "#", " $(a)", " `b`", " 'a;b'", " \"a $v\"", " $v", " v=1", " >o", " 3>o ", "\r",
        " <<E\na\nE\n", " <<'E'\n$(b)\nE\n", " {a,b}", " $'a'", "=", " <<<a", " -",
    ];
    const SCRIPT: &str = r#"PATH=/none; exec 9>&1
        command_not_found_handle() {
            local all; for word; do all+=${word//$'\n'/$'\2'}$'\1'; done; printf '%s\0' "$all" >&9
        }
        eval "$0""#;
    let host = Host::with("");
    let mut random = fastrand::Rng::with_seed(5);
    let mut compared = 0;
    while compared < 600 {
        let pieces = (0..random.usize(1..9)).map(|_| *random.choice(&PIECES).unwrap());
        let text: String = pieces.collect();
        let line = Line::parse(text.as_ref(), 0).unwrap();
        if line.commands.is_empty() {
            continue;
        }
        let mut bash = std::process::Command::new("bash");
        bash.current_dir(host.path("work"));
        let bash = bash.args(["-c", SCRIPT, &text]).output().unwrap();
        if !bash.stderr.is_empty() {
            continue;
        }
        let report = String::from_utf8(bash.stdout)
            .unwrap()
            .replace('\u{2}', "\n");
        let started = report.split_terminator('\0');
        let started: Vec<Vec<_>> = started
            .map(|it| it.split_terminator('\u{1}').map(Into::into).collect())
            .collect();
        for command in &line.commands {
            let is_started = started.iter().any(|argv| can_become(command, argv));
            assert!(is_started, "{text:?}: {command:?} / {started:?}");
        }
        compared += 1;
    }
}

#[test]
fn the_parser_reads_every_sample_line() {
    for record in include_str!("../../../tests/data/agent-commands.jsonl").lines() {
        let record: serde_json::Value = serde_json::from_str(record).unwrap();
        let text = record["command"].as_str().unwrap();
        assert!(
            !Line::read(text.as_ref(), 0).unwrap().commands.is_empty(),
            "{text}"
        );
    }
}
