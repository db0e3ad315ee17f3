//! What a run shows while it works. The bar draws itself only on a terminal.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use allot_client::{ErrorKind, TaskOutcome, TaskReport};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use crate::stderr;

const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    bar: ProgressBar,
    last: Cell<Option<allot_client::Progress>>,
    is_erased: Cell<bool>,
}

impl Progress {
    /// It has a thread that draws it, and makes way for notes.
    pub fn live() -> Self {
        let this = Self::on_demand();
        if !this.bar.is_hidden() {
            stderr::share_with(&this.bar);
            this.bar.enable_steady_tick(TICK);
        }
        this
    }

    /// It is drawn only when it is shown something.
    pub fn on_demand() -> Self {
        let bar = ProgressBar::no_length().with_style(style("{spinner} {msg}"));
        Self { bar, last: Cell::new(None), is_erased: Cell::new(false) }
    }

    pub fn show_listing(&self, bytes: u64) {
        self.show_step(format!("listing the inputs, and taking checksums: {}", ByteSize(bytes)));
    }

    pub fn show_planning(&self) {
        self.show_step("planning".into());
    }

    fn show_step(&self, step: String) {
        if self.last.take().is_some() {
            self.bar.set_style(style("{spinner} {msg}"));
        }
        self.bar.set_message(step);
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
        if self.is_erased.take() {
            self.bar.force_draw();
        }
    }

    /// Makes way for what others print to the terminal, until it is shown something again.
    pub fn erase(&self) {
        if !self.bar.is_hidden() && io::stdout().is_terminal() && !self.is_erased.replace(true) {
            _ = io::stderr().write_all(b"\r\x1b[2K");
        }
    }

    /// The last that it was shown.
    pub fn last(&self) -> Option<allot_client::Progress> {
        self.last.get()
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}

/// Gives `warn` the name and the error of each input's first failure. The job's end reports the last.
pub fn failure_log(warn: impl Fn(&str, &str) + Send + Sync) -> impl Fn(TaskReport) + Send + Sync {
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
            warn(&task.part, &error);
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
