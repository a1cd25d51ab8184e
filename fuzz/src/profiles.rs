//! Profiles, and the limits in them.

use crate::Target;
use crate::input::saved;
use crate::profile::{Bytes, Cores, Count, Limit, Profile, Time, Verdict, load};
use std::fmt::{Debug, Display};
use std::str::FromStr;

pub const TARGETS: &[Target] = &[
    Target {
        name: "profile",
        check: profile,
        seeds: &[
            include_bytes!("../../profiles/strict.toml"),
            b"extends = 'dev'\n[commands]\ndeny = [{ match = 'git push', reason = 'no' }]\n",
            b"network.allow = ['example.com']\nlimits = { cpus = 0.5, memory = '1g' }\n",
        ],
    },
    Target {
        name: "quantity",
        check: quantity,
        seeds: &[
            b"256 MiB",
            b"1.5g",
            b"50%",
            b"2h 30.5min 10ns",
            b"none",
            b"18446744073709551615s 999999999ns",
        ],
    },
];

fn profile(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let parent = toml::from_str::<Profile>(&text).map(|profile| profile.extends);
    // Any other parent would be a file of this machine.
    if parent.is_ok_and(|parent| parent.is_some_and(|name| name != "dev")) {
        return;
    }
    let read = |text: &str| {
        let file = saved("profile.toml", text);
        let loaded = load(&file).inspect_err(|error| {
            assert!(error.to_string().starts_with(file.to_str().unwrap()));
        });
        loaded.ok().map(|loaded| loaded.profile)
    };
    let clean = read(&text);
    if let Some(Profile { commands, .. }) = &clean {
        assert!(commands.allow.is_empty() || commands.default != Some(Verdict::Allow));
    }
    // A string of several lines keeps its own line endings.
    if !(["\r", "\u{feff}", "'''", "\"\"\""].iter()).any(|mark| text.contains(mark)) {
        let from_windows = read(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
        assert_eq!(format!("{from_windows:?}"), format!("{clean:?}"));
    }
}

fn quantity(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Some(Time(time)) = shown_exactly(text) {
        assert!(!time.is_zero() && time.as_secs() <= 366 * 24 * 3600);
    }
    if let Some(Cores(cores)) = shown_exactly(text) {
        assert!(cores.is_finite() && cores > 0.0);
    }
    let count = shown_exactly::<Count>(text);
    let size = bound::<Bytes>(text);
    assert!(size.is_none_or(|size| size.0 > 0 && !text.contains('-') || text.contains("e-")));
    if let Some(Count(count)) = count {
        assert_eq!(size, Some(Bytes(count)));
    }
}

/// Case and surrounding space make no difference.
fn bound<T: FromStr<Err = &'static str> + PartialEq + Debug>(text: &str) -> Option<T> {
    let read = |text: &str| text.parse::<Limit<T>>().ok();
    assert_eq!(
        read(&format!(" {} ", text.to_ascii_uppercase())),
        read(text)
    );
    let Limit(bound) = read(text)?;
    assert_eq!(bound.is_none(), text.trim().eq_ignore_ascii_case("none"));
    bound
}

fn shown_exactly<T>(text: &str) -> Option<T>
where
    T: FromStr<Err = &'static str> + PartialEq + Debug + Display,
{
    let value = bound::<T>(text)?;
    assert_eq!(bound::<T>(&value.to_string()).as_ref(), Some(&value));
    Some(value)
}
