//! The limit on open files, which bounds how many COMMANDs run at once.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::output::note;

/// Two pipes, the process, and a file.
const FILES_PER_JOB: u64 = 4;
const OTHER_FILES: u64 = 64;
/// For one bucket of inputs, and one of outputs.
const STORE_SOCKETS: u64 = 2 * allot_data::REQUESTS_AT_ONCE as u64;

/// Returns how many of so many jobs there are files for. It raises the limit no further than it must,
/// since each COMMAND inherits it.
pub fn make_room_for(jobs: usize, uses_store: bool) -> usize {
    let others = OTHER_FILES + if uses_store { STORE_SOCKETS } else { 0 };
    let (needed, limit) = (FILES_PER_JOB * jobs as u64 + others, getrlimit(Resource::Nofile));
    let allowed = needed.min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < allowed) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(allowed), ..limit });
    }
    let possible = (allowed.saturating_sub(others) / FILES_PER_JOB).max(1) as usize;
    if possible < jobs {
        note!(
            "warning: running {possible} jobs and not {jobs}, which need {needed} open files. `ulimit -n` allows {allowed}"
        );
    }
    possible
}
