use super::*;
use Verdict::{Allow, Ask, Deny};

/// The gate's first look at running `path` with `argv`.
fn verdict(host: &Host, rules: &Rules, path: &str, argv: &str) -> Verdict {
    let (path, lookup) = (host.path(path), host.lookup());
    let exec = Exec::predict(
        &path,
        lookup.program(&path).unwrap().into(),
        words(argv),
        &lookup,
    );
    rules.verdict(&rules.judge(&exec, &lookup))
}

#[test]
fn deny_beats_ask_and_ask_beats_allow() {
    let host = Host::with("git");
    let rules = host.rules("default='deny'\nallow=['git']\nask=['git push']\ndeny=['git push -f']");
    expect(&rules, Allow, &["git log"]);
    expect(&rules, Ask, &["git push"]);
    expect(&rules, Deny, &["git push -f", "make"]);
}

#[test]
fn deny_follows_the_file_under_any_name() {
    let host = Host::with("git tig");
    host.link("work/soft", "bin/git");
    fs::hard_link(host.path("bin/git"), host.path("work/hard")).unwrap();
    host.install("work/copy", "git");
    let rules = host.rules("deny=['git push']");
    for path in ["bin/git", "work/soft", "work/hard", "work/copy"] {
        assert_eq!(verdict(&host, &rules, path, "x push"), Deny, "{path}");
        assert_eq!(verdict(&host, &rules, path, "git-push"), Deny, "{path}");
        assert_eq!(verdict(&host, &rules, path, "x pull"), Allow, "{path}");
    }
    assert_eq!(verdict(&host, &rules, "bin/tig", "tig push"), Allow);
}

#[test]
fn deny_covers_a_versioned_name_but_not_a_longer_one() {
    let host = Host::with("python3.11 ssh ssh-keygen");
    host.link("bin/python3", "bin/python3.11");
    let rules = host.rules("deny=['python3', 'ssh']");
    expect(&rules, Deny, &["python3.11 x", "ssh x"]);
    expect(&rules, Allow, &["ssh-keygen"]);
}

#[test]
fn each_name_of_a_multi_call_file_is_its_own_program() {
    let host = Host::with("busybox");
    host.link("bin/rm", "bin/busybox");
    host.link("bin/ls", "bin/busybox");
    fs::hard_link(host.path("bin/busybox"), host.path("bin/mv")).unwrap();
    let rules = host.rules("deny=['rm', 'mv']");
    expect(
        &rules,
        Deny,
        &["rm x", "mv x y", "busybox rm x", "busybox busybox rm x"],
    );
    expect(&rules, Allow, &["ls rm", "busybox ls"]);
    assert_eq!(verdict(&host, &rules, "bin/ls", "rm x"), Deny);

    let rules = host.rules("default='deny'\nallow=['ls']");
    expect(&rules, Allow, &["ls"]);
    expect(&rules, Deny, &["rm x", "busybox ls"]);
    assert_eq!(verdict(&host, &rules, "bin/ls", "rm x"), Deny);
}

#[test]
fn allow_means_the_trusted_file_and_the_first_arguments() {
    let host = Host::with("cat git");
    let rules = host.rules("default='deny'\nallow=['cat', 'git status']");
    expect(&rules, Allow, &["cat x", "git status -s"]);
    expect(&rules, Deny, &["git -c a=b status", "git"]);
    assert_eq!(verdict(&host, &rules, "bin/git", "git-push status"), Deny);
    host.install("work/cat", "cat");
    expect(&rules, Deny, &["cat x", "./cat x", "cat x | cat"]);
}

#[test]
fn an_allowed_script_implies_its_interpreter_for_itself_alone() {
    let host = Host::with("perl env");
    let bin = host.path("bin").display().to_string();
    host.install("bin/direct", &format!("#! {bin}/perl -w \n"));
    host.install("bin/by-env", &format!("#!{bin}/env perl\n"));
    host.install("work/planted", &format!("#!{bin}/perl -w\n"));
    let rules = host.rules("default='deny'\nallow=['direct', 'by-env']\ndeny=['direct x']");
    let by_env = format!("perl {bin}/by-env");
    expect(&rules, Allow, &["direct", "by-env", &by_env]);
    let with_code = format!("perl -e1 {bin}/direct");
    expect(&rules, Deny, &["direct x", "perl", "planted", &with_code]);
    host.install("work/perl", "another");
    expect(&rules, Deny, &[&by_env]);
}

#[test]
fn a_thousand_rules_find_the_same_files() {
    let host = Host::with("last");
    host.link("work/other", "bin/last");
    host.install("work/harmless", "harmless");
    let names: Vec<_> = (0..1000).map(|number| format!("p{number}")).collect();
    host.link("bin/twin", "bin/last");
    let rules = host.rules(&format!("deny={:?}", [names, vec!["twin".into()]].concat()));
    expect(&rules, Deny, &["other", "p999"]);
    expect(&rules, Allow, &["harmless"]);
}

#[test]
fn links_in_a_rootfs_stay_inside_it() {
    let host = Host::with("real");
    std::os::unix::fs::symlink("/bin/real", host.path("bin/tool")).unwrap();
    let lookup = Lookup {
        path: vec!["/bin".into()],
        trusted_path: vec!["/bin".into()],
        rootfs: Some(host.path("")),
        cwd: host.path("work"),
    };
    let rules = Rules::new(&toml::from_str("deny=['tool']").unwrap(), lookup).unwrap();
    expect(&rules, Deny, &["real"]);
}
