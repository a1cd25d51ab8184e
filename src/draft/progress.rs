//! Says how far long work has come. Short work says nothing.

use std::time::{Duration, Instant};

use crate::text;

const FIRST_REPORT: Duration = Duration::from_secs(1);
const LATER_REPORTS: Duration = Duration::from_secs(3);

pub struct Progress {
    activity: &'static str,
    done: usize,
    total: Option<usize>,
    due: Instant,
}

impl Progress {
    pub fn new(activity: &'static str) -> Progress {
        Progress {
            activity,
            done: 0,
            total: None,
            due: Instant::now() + FIRST_REPORT,
        }
    }

    pub fn of(total: usize, activity: &'static str) -> Progress {
        Progress {
            total: Some(total),
            ..Progress::new(activity)
        }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        self.report(String::new);
    }

    /// For the middle of one large file.
    pub fn report(&mut self, detail: impl FnOnce() -> String) {
        if Instant::now() >= self.due {
            self.due = Instant::now() + LATER_REPORTS;
            let total = self
                .total
                .map(|total| format!(" of {total}"))
                .unwrap_or_default();
            text::say(&format!(
                "{}: path {}{total}{}",
                self.activity,
                self.done,
                detail()
            ));
        }
    }
}
