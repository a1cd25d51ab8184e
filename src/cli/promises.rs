//! Words how each promise stands, for `explain` and `doctor`.

use super::explain::Page;
use crate::plan::{Enforcement, Identity, Plan, Promise, UNUSED_HOST_ID};

pub fn promises(page: &mut Page, plan: &Plan, enforcement: &Enforcement) {
    let namespaces = enforcement.has_namespaces();
    let waived = |promise| enforcement.broken.contains(&promise);
    page.section("Promises");
    page.row(
        "files",
        if namespaces {
            "kept"
        } else {
            "kept; whether an ungranted path exists, and its size and times, can be seen"
        },
    );
    page.row("protected-paths", match waived(Promise::ProtectedPaths) {
        true => "WAIVED: hidden and protected paths in writable folders are open, and hidden folders can be listed",
        false => "kept",
    });
    page.row("identity", match enforcement.identity {
        _ if waived(Promise::Identity) => "WAIVED: the command is uid 0 with no capability, and can read root's files in /etc".into(),
        Identity::Caller => "kept: the caller's own user, with no capability".into(),
        Identity::Unused => format!("kept: host uid {UNUSED_HOST_ID}, with no capability"),
        Identity::PowerlessRoot => {
            "kept by masking: uid 0 with no capability; root-only files in /etc and /usr/local/etc are hidden, and any in the program folders count as granted".into()
        }
    });
    page.row("network", network(plan, enforcement));
    page.row(
        "processes",
        match plan.view.named.contains_key(std::path::Path::new("/proc")) && !namespaces {
            true => "kept, but the grant of /proc shows other processes' names and arguments",
            false => "kept",
        },
    );
    let added = &plan.profile.syscalls.allow;
    page.row(
        "syscalls",
        if added.is_empty() {
            "kept".into()
        } else {
            format!("kept; the profile adds {}", added.join(", "))
        },
    );
    page.row("commands", "kept");
    page.row("limits", "kept");
}

fn network(plan: &Plan, enforcement: &Enforcement) -> String {
    let mut text = String::from(match (plan.host_network, enforcement.has_namespaces()) {
        (true, _) => {
            "given up by network.host: all that the host can reach is reachable, its loopback services and cloud metadata included"
        }
        (false, true) if plan.network.is_empty() => "kept: only the sandbox's own loopback",
        (false, true) => "kept: the sandbox's own loopback, and ",
        (false, false) => "kept: no network socket can be made, not even for loopback",
    });
    text += &plan.network.describe().join(", ");
    if enforcement.has_namespaces() && plan.host_network && !enforcement.landlock_holds_signals() {
        text += "; so are its abstract unix sockets";
    }
    if enforcement.has_namespaces() && !enforcement.landlock_holds_sockets() {
        text += "; host sockets in granted folders are masked, except those bound later, by a relative path, or in another network namespace";
    }
    text
}
