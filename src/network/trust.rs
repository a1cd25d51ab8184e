//! Carries the caller's certificate authorities into the sandbox, and nothing else with them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

const VARIABLES: [&str; 17] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "npm_config_cafile",
];

/// Visible inside as part of the system, so these need no grant and no reading.
const SYSTEM_STORES: [&str; 4] = [
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
];

const LARGEST_BUNDLE: u64 = 8 << 20;

#[derive(Clone, Debug, Default)]
pub struct Trust {
    pub variables: Vec<(OsString, OsString)>,
    pub paths: BTreeSet<PathBuf>,
    /// Variables that name something other than certificates.
    pub withheld: Vec<&'static str>,
}

impl Trust {
    pub fn of(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let mut trust = Self::default();
        // Most of the variables usually name the same bundle.
        let mut vetted = BTreeMap::new();
        for name in VARIABLES {
            let Some(value) = variable(name) else {
                continue;
            };
            let passed = vetted.entry(value).or_insert_with_key(|value| {
                let listed = std::env::split_paths(value);
                let real: Vec<_> = listed.flat_map(fs::canonicalize).collect();
                let grants: Option<Vec<_>> = real.iter().map(|path| grants(path)).collect();
                trust.paths.extend(grants?.concat());
                std::env::join_paths(real).ok()
            });
            match passed {
                Some(value) if value.is_empty() => {}
                Some(value) => trust.variables.push((name.into(), value.clone())),
                None => trust.withheld.push(name),
            }
        }
        trust
    }
}

/// What must be granted for `path` to be usable inside, if it is certificates and nothing else.
fn grants(path: &Path) -> Option<Vec<PathBuf>> {
    let in_store = |path: &Path| SYSTEM_STORES.iter().any(|store| path.starts_with(store));
    if in_store(path) {
        return Some(Vec::new());
    }
    let mut grants = vec![path.to_owned()];
    let Ok(folder) = fs::read_dir(path) else {
        return is_bundle(path).then_some(grants);
    };
    for entry in folder {
        // A link that leads nowhere shows nothing.
        let Ok(real) = entry.ok()?.path().canonicalize() else {
            continue;
        };
        if !is_bundle(&real) {
            return None;
        }
        if !real.starts_with(path) && !real.starts_with("/usr") && !in_store(&real) {
            grants.push(real);
        }
    }
    Some(grants)
}

fn is_bundle(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= LARGEST_BUNDLE)
        && fs::read(path).is_ok_and(|bytes| holds_only_certificates(&bytes))
}

fn holds_only_certificates(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let blocks = text.match_indices('-').map(|(start, _)| &text[start..]);
    let mut labels = blocks
        .filter_map(|block| block.strip_prefix("-----BEGIN "))
        .map(|block| block.split('-').next())
        .peekable();
    let is_public = |label| matches!(label, "CERTIFICATE" | "TRUSTED CERTIFICATE" | "X509 CRL");
    labels.peek().is_some() && labels.all(|label| label.is_some_and(is_public))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    fn block(label: &str) -> String {
        format!("-----BEGIN {label}-----\r\nAAAA\r\n-----END {label}-----\r\n")
    }

    fn trust_in(path: &Path) -> Trust {
        Trust::of(|name| (name == "SSL_CERT_FILE").then(|| path.into()))
    }

    #[test]
    fn one_private_block_anywhere_spoils_a_bundle() {
        let labels = ["CERTIFICATE", "X509 CRL", "EC PRIVATE KEY", "PRIVATE KEY"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let count = random.usize(..4);
            let chosen: Vec<_> = (0..count).flat_map(|_| random.choice(labels)).collect();
            let between = random.choice(["", "\u{feff}", "# Issuer\n", "-", "------"]);
            let with_lead = |label: &&str| between.unwrap().to_owned() + &block(label);
            let text: String = chosen.iter().map(with_lead).collect();
            let is_public = count > 0 && !chosen.iter().any(|label| label.ends_with("KEY"));
            assert_eq!(holds_only_certificates(text.as_bytes()), is_public);
        }
    }

    #[test]
    fn links_are_judged_by_what_they_lead_to() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        let (bundle, key, folder) = (root.join("ca"), root.join("key"), root.join("certs"));
        fs::write(&bundle, block("CERTIFICATE")).unwrap();
        fs::write(&key, block("PRIVATE KEY")).unwrap();
        fs::create_dir(&folder).unwrap();
        symlink(&bundle, folder.join("a.0")).unwrap();

        let linked = trust_in(&folder.join("a.0"));
        assert_eq!(linked.variables[0].1, bundle);
        assert_eq!(trust_in(&folder).paths, [bundle, folder.clone()].into());

        symlink(&key, folder.join("b.0")).unwrap();
        for spoilt in [&folder.join("b.0"), &folder, &root, Path::new("/dev/zero")] {
            let trust = trust_in(spoilt);
            assert!(trust.variables.is_empty() && trust.paths.is_empty());
            assert_eq!(trust.withheld, ["SSL_CERT_FILE"]);
        }
    }
}
