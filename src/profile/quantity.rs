//! Limits as people write them: `30s`, `256m`, `256 MB`, `50%`, `0.5`, `none`.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

/// A bound, or `none`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit<T>(pub Option<T>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cores(pub f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Count(pub u64);

impl<T: FromStr<Err = &'static str>> FromStr for Limit<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "none" => Ok(Self(None)),
            value => match value.parse() {
                Ok(bound) => Ok(Self(Some(bound))),
                Err(expected) => Err(format!("{text:?} is not {expected}, or \"none\"")),
            },
        }
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
        let time = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        time.filter(|time| !time.is_zero() && *time <= YEAR)
            .map(Self)
            .ok_or("a time above zero and up to a year, such as \"30s\" or \"5m\"")
    }
}

impl FromStr for Bytes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = if let Some(percent) = text.strip_suffix('%') {
            share_of_ram(percent.trim())
        } else if text.ends_with(['k', 'm', 'g', 't']) {
            // A lone letter is binary, as it is for Docker and Java.
            format!("{text}ib")
                .parse()
                .ok()
                .map(|size: bytesize::ByteSize| size.0)
        } else {
            text.parse().ok().map(|size: bytesize::ByteSize| size.0)
        };
        bytes
            .filter(|bytes| (1..1 << 60).contains(bytes))
            .map(Self)
            .ok_or("a size above zero, such as \"256MiB\", \"1GB\" or \"50%\" (of RAM)")
    }
}

fn share_of_ram(percent: &str) -> Option<u64> {
    let percent = percent.parse().ok().filter(|p: &f64| *p <= 100.0)?;
    let ram = nix::sys::sysinfo::sysinfo().ok()?.ram_total();
    Some((ram as f64 * percent / 100.0) as u64)
}

impl FromStr for Cores {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cores = text.parse().ok();
        cores
            .filter(|cores| (0.01..=65536.0).contains(cores))
            .map(Self)
            .ok_or("a number of processors from 0.01, such as 0.5")
    }
}

impl FromStr for Count {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let count = text.parse().ok();
        count
            .filter(|count| (1..=4_000_000).contains(count))
            .map(Self)
            .ok_or("a whole number from 1 to 4000000")
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes @ ..10_000 => write!(f, "{bytes} bytes"),
            bytes => f.write_str(&bytesize::ByteSize(bytes).to_string().replace(".0 ", " ")),
        }
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de, T: FromStr<Err = &'static str>> Deserialize<'de> for Limit<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(
            untagged,
            expecting = "a limit is a number or a string such as \"30s\""
        )]
        enum Written {
            Text(String),
            Number(f64),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        text.parse().map_err(D::Error::custom)
    }
}

impl<T> JsonSchema for Limit<T> {
    fn schema_name() -> Cow<'static, str> {
        "Limit".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_as_people_write_them() {
        for (text, bytes) in [
            ("256MiB", 256 << 20),
            ("256m", 256 << 20),
            (" 256 M ", 256 << 20),
            ("256 MB", 256_000_000),
            ("1.5g", 3 << 29),
            ("3000", 3000),
        ] {
            assert_eq!(text.parse(), Ok(Limit(Some(Bytes(bytes)))), "{text}");
        }
    }

    #[test]
    fn times_as_people_write_them() {
        for (text, millis) in [
            ("10", 10_000),
            ("0.5", 500),
            ("2 min", 120_000),
            ("2M", 120_000),
        ] {
            let time = Time(Duration::from_millis(millis));
            assert_eq!(text.parse(), Ok(Limit(Some(time))), "{text}");
        }
    }

    #[test]
    fn nonsense_is_never_a_limit() {
        for text in ["", "0", "-1", "nan", "inf", "1,5", "1e99", "101%", "ten"] {
            assert!(text.parse::<Limit<Bytes>>().is_err(), "{text}");
            assert!(text.parse::<Limit<Time>>().is_err(), "{text}");
            assert!(text.parse::<Limit<Cores>>().is_err(), "{text}");
            assert!(text.parse::<Limit<Count>>().is_err(), "{text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_is_a_bound_that_reads_back() {
        let pieces = "0 1 25 . e - + s m M h ns k iB % 18446744073709551615".split(' ');
        let pieces: Vec<_> = pieces.chain([" "]).collect();
        let mut random = fastrand::Rng::with_seed(9);
        let mut times = 0;
        for _ in 0..20_000 {
            let chosen = (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]);
            let text: String = chosen.collect();
            if let Ok(Limit(Some(time))) = text.parse::<Limit<Time>>() {
                assert_eq!(time.to_string().parse(), Ok(time), "{text}");
                times += 1;
            }
            if let Ok(Limit(Some(Count(count)))) = text.parse() {
                let size = text.trim_start_matches([' ', '+']).parse();
                assert_eq!(size, Ok(Limit(Some(Bytes(count)))), "{text}");
            }
        }
        assert!(times > 500);
    }
}
