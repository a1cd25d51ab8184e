use super::super::word::{Word, can_become};
use super::*;

fn catches(pattern: &str, args: &str) -> bool {
    Pattern::parse(pattern).unwrap().occurs_in(&words(args))
}

#[test]
fn the_wide_match_finds_flags_in_any_spelling() {
    for (pattern, args) in [
        ("git push", "-C x push origin"),
        ("rm -r", "-fr x"),
        ("rm -r", "x -v -r"),
        ("rm -rf", "-f x -r"),
        ("rm -r -f", "-vfr x"),
        ("git push --force", "--force=x push"),
        ("git push --force", "push --forc"),
        ("git log --format=%H", "log --format %H"),
        ("sed -i", "-i.bak s/a/b/ f"),
        ("find -delete", ". -name x -delete"),
        ("terraform -auto-approve", "apply --auto-approve=true"),
    ] {
        assert!(catches(pattern, args), "{pattern} / {args}");
    }
}

#[test]
fn the_wide_match_leaves_other_commands_alone() {
    for (pattern, args) in [
        ("git push", "pull"),
        ("git push", "commit -m pushed"),
        ("git stash drop", "drop stash"),
        ("rm -r", "--force x"),
        ("rm -r", "-f my-report"),
        ("rm -rf", "-r x"),
        ("git push --force", "push -- x"),
        ("git push --force", "push --force-with-lease"),
        ("git log --format=%H", "log --format=%s"),
        ("find -delete", ". -maxdepth 1 -type f -exec grep -l x {} +"),
        ("find -ok", ". -links 2 -o -empty"),
    ] {
        assert!(!catches(pattern, args), "{pattern} / {args}");
    }
}

#[test]
fn a_pattern_that_could_never_match_is_an_error() {
    for (pattern, cause) in [
        ("", "names no program"),
        ("bin/", "names no program"),
        ("git *", "wildcard"),
        ("curl | sh", "`|`"),
        ("echo 'a", "quote"),
        ("--force", "start with a program"),
        ("A=1 make", "start with a program"),
        ("eval", "starts no program"),
    ] {
        let commands = profile::Commands {
            deny: vec![profile::Rule::Pattern(pattern.into())],
            ..Default::default()
        };
        let error = Rules::new(&commands, Lookup::default()).err().unwrap();
        let message = format!("{error:#}");
        assert!(
            message.starts_with("commands.deny") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_wide_match_includes_the_narrow_one_and_survives_more_arguments() {
    let vocabulary = words("a b -r -f -rf -delete -- - --force --forc --x=1 --x 1 -i.bak -= --=");
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let mut pick = || random.choice(&vocabulary).unwrap().clone();
        let pattern = Pattern {
            program: "x".into(),
            words: vec![pick(), pick(), pick()],
        };
        let mut args = pattern.words.clone();
        assert!(pattern.begins(&args));
        for _ in 0..4 {
            assert!(pattern.occurs_in(&args), "{pattern:?} / {args:?}");
            let extra = random.choice(&vocabulary).unwrap().clone();
            args.insert(random.usize(..=args.len()), extra);
        }
    }
}

#[test]
fn open_words_match_as_an_exhaustive_search_does() {
    fn search(template: &[Word], args: &[std::ffi::OsString]) -> bool {
        match template {
            [] => args.is_empty(),
            [Word::Literal(text), rest @ ..] => {
                args.first() == Some(text) && search(rest, &args[1..])
            }
            [Word::Open { prefix, .. }, rest @ ..] => {
                let fits = |arg: &std::ffi::OsString| {
                    arg.as_encoded_bytes()
                        .starts_with(prefix.as_encoded_bytes())
                };
                search(rest, args) || args.first().is_some_and(fits) && search(template, &args[1..])
            }
        }
    }
    let mut random = fastrand::Rng::with_seed(4);
    let mut matches = 0;
    for _ in 0..20_000 {
        let mut pick = |from: &[&'static str]| -> Vec<&str> {
            (0..random.usize(..6))
                .map(|_| *random.choice(from).unwrap())
                .collect()
        };
        let template = pick(&["a", "b", "a*", "b?", "$x"]);
        let template: Vec<_> = template
            .iter()
            .map(|it| Word::read(it.as_bytes()))
            .collect();
        let args = words(&pick(&["a", "b", "ab", "c"]).join(" "));
        let expected = search(&template, &args);
        assert_eq!(
            can_become(&template, &args),
            expected,
            "{template:?} / {args:?}"
        );
        matches += usize::from(expected);
    }
    assert!(matches > 1000);
}

#[test]
fn a_pasted_lookalike_is_an_error_unless_it_is_quoted() {
    for text in ["git\u{a0}push", "rm \u{2013}r", "rm \u{201c}a b\u{201d}"] {
        let message = Pattern::parse(text).unwrap_err().to_string();
        assert!(message.contains("retype it"), "{text}");
    }
    assert!(Pattern::parse("rm 'a\u{2013}b'").is_ok());
}
