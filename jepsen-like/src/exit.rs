//! The exit statuses, which `--help` explains.

#[derive(Clone, Copy)]
pub enum Exit {
    Passed = 0,
    Violated = 1,
    Error = 2,
    Inconclusive = 3,
    UnfitMachine = 4,
}
