//! What a run shows while it works. The bar draws itself only on a terminal.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use allot_client::{ErrorKind, TaskOutcome, TaskReport};
use allot_data::inputs::Checksums;
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use crate::output::{clean, note};
use crate::stderr;

const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    last: Cell<Option<allot_client::Progress>>,
}

impl Progress {
    pub fn new() -> Self {
        let bar = ProgressBar::no_length().with_style(style("{spinner} {msg}"));
        if !bar.is_hidden() {
            stderr::share_with(&bar);
            bar.enable_steady_tick(TICK);
        }
        Self { bar, last: Cell::new(None) }
    }

    pub async fn while_listing<T>(
        &self,
        checksums: &Checksums,
        listing: impl Future<Output = T>,
    ) -> T {
        tokio::pin!(listing);
        self.bar.set_style(style("{spinner} {msg}"));
        loop {
            self.bar.set_message(format!(
                "listing the inputs, and taking checksums: {}",
                ByteSize(checksums.listed_bytes())
            ));
            if let Ok(listed) = tokio::time::timeout(TICK, &mut listing).await {
                self.bar.set_message("planning");
                self.last.set(None);
                return listed;
            }
        }
    }

    pub fn show(&self, now: allot_client::Progress) {
        if now.tasks == 0 {
            return;
        }
        self.bar.update(|state| {
            state.set_len(now.tasks.into());
            state.set_pos((now.committed_tasks + now.set_aside_tasks).into());
        });
        let before = self.last.replace(Some(now));
        if before.is_none() {
            // What was kept says nothing of the rate.
            self.bar.reset_eta();
            self.bar.set_style(style("{wide_bar} {pos}/{len}{msg}, {rate}, {eta} left"));
        }
        if before.is_none_or(|before| before.set_aside_tasks != now.set_aside_tasks) {
            self.bar.set_message(if now.set_aside_tasks > 0 {
                format!(", {} failed", now.set_aside_tasks)
            } else {
                String::new()
            });
        }
    }

    /// The last that it was shown.
    pub fn last(&self) -> Option<allot_client::Progress> {
        self.last.get()
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Warns of each input's first failure. The summary has the last.
    pub fn failure_log(&self) -> impl Fn(TaskReport) + Send + Sync + use<> {
        let failed = Mutex::new(HashSet::new());
        move |TaskReport { task, outcome, .. }| {
            let error = match outcome {
                TaskOutcome::Failed(error) => error,
                TaskOutcome::Refused(error) if error.kind() == ErrorKind::OutputTooLarge => {
                    error.to_string()
                }
                _ => return,
            };
            if failed.lock().insert(task.part.clone()) {
                note!("warning: an attempt at {:?} failed: {}", task.part, clean(&error));
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, text: &mut dyn std::fmt::Write| {
        _ = match state.per_sec() {
            rate if rate < 1.0 => write!(text, "{:.1}/min", rate * 60.0),
            rate => write!(text, "{rate:.1}/s"),
        }
    };
    ProgressStyle::with_template(template).expect("the templates are fixed").with_key("rate", rate)
}
