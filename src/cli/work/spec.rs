//! Gives a child process the scan's id and its *spec*, the query that the initiator started it
//! with. A spec may not fit in an environment variable, so it is in a file as well.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;

use allot_client::Scan;
use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;

/// Linux takes no longer variable, with its name.
const MOST_VARIABLE_BYTES: usize = (128 << 10) - "ALLOT_SPEC=\0".len();

pub struct Spec {
    variables: [(&'static str, OsString); 3],
    /// It has no name, so it is gone with this process.
    _file: File,
}

impl Spec {
    pub fn of(scan: &Scan) -> Result<Self> {
        Self::new(scan.id(), scan.spec())
    }

    pub fn new(id: &str, spec: &[u8]) -> Result<Self> {
        let mut file = File::from(memfd_create("allot-spec", MemfdFlags::CLOEXEC)?);
        file.write_all(spec).context("cannot store the scan's spec")?;
        let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
        // With an empty variable, a COMMAND would answer another query and succeed.
        let text = match spec.len() <= MOST_VARIABLE_BYTES && !spec.contains(&0) {
            true => OsString::from_vec(spec.into()),
            false => format!("@{path}").into(),
        };
        let id = id.replace('\0', "\\0").into();
        Ok(Self {
            variables: [("ALLOT_SCAN", id), ("ALLOT_SPEC", text), ("ALLOT_SPEC_FILE", path.into())],
            _file: file,
        })
    }

    pub fn give_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.variables.iter().map(|(name, value)| (name, value)))
    }
}
