//! The files that a worker's parts stand for.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_client::Part;
use allot_data::files::{self, Checksums, Fence, InputFile};
use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;

use crate::parquet::{self, ParquetFile};

/// By the name of the part.
pub type Inputs = BTreeMap<String, Input>;

#[derive(Clone)]
pub enum Input {
    Parquet(Arc<ParquetFile>),
    Any(Arc<InputFile>),
}

impl Input {
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Parquet(file) => file.path.clone(),
            Self::Any(file) => file.path(),
        }
    }

    pub fn marks(&self) -> u64 {
        match self {
            Self::Parquet(file) => file.marks(),
            Self::Any(_) => 1,
        }
    }

    fn bytes(&self) -> u64 {
        match self {
            Self::Parquet(file) => file.bytes(),
            Self::Any(file) => file.bytes(),
        }
    }

    pub fn checksum(&self) -> String {
        match self {
            Self::Parquet(file) => format!("{:032x}", file.checksum),
            Self::Any(file) => file.checksum(),
        }
    }

    /// Fails unless it is as it was announced. Blocks.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Parquet(file) => file.reopen().map(drop),
            Self::Any(file) => file.check(),
        }
    }
}

pub fn parts(inputs: &Inputs) -> Vec<Part> {
    let part = |(name, input): (&String, &Input)| {
        Part::new(name, input.marks(), input.bytes()).checksum(input.checksum())
    };
    inputs.iter().map(part).collect()
}

/// Lists files, and remembers their checksums for the next time.
#[derive(Clone)]
pub struct Lister {
    pub checksums: Arc<Checksums>,
    pub allow_empty: bool,
    pub output_dir: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
}

impl Lister {
    pub async fn any_files(&self, globs: &[OsString]) -> Result<Inputs> {
        let (this, globs) = (self.clone(), globs.to_vec());
        let list = move || {
            let files = files::list(&globs, &this.fence(), &this.checksums, this.allow_empty)?;
            Ok(files
                .into_iter()
                .map(|file| (file.name().into(), Input::Any(file.into())))
                .collect())
        };
        spawn_blocking(list).await?
    }

    /// `rename` gives the name of a file's part.
    pub async fn parquet_files(
        &self,
        dir: &Path,
        sum_column: Option<String>,
        rename: impl Fn(&str) -> String,
    ) -> Result<Inputs> {
        let (this, folder) = (self.clone(), dir.to_owned());
        let list = move || parquet::survey(&folder, sum_column.as_deref(), &this.fence());
        let (files, others) = spawn_blocking(list).await??;
        let advice = match others.len() {
            0 => "If this replica holds none, pass --allow-empty".into(),
            count => format!(
                "For its {count} other files, pass --files {:?} in place of --dir",
                dir.join("**")
            ),
        };
        ensure!(
            self.allow_empty || !files.is_empty(),
            "found no Parquet files in {}. {advice}",
            dir.display()
        );
        parquet::warn_of(&others);
        let mut inputs = Inputs::new();
        for file in files {
            let name = rename(&file.name);
            let is_new = inputs.insert(name.clone(), Input::Parquet(file)).is_none();
            ensure!(is_new, "two files in {} are both part {name:?}", dir.display());
        }
        Ok(inputs)
    }

    /// It also keeps out the files that this process prints to.
    fn fence(&self) -> Fence {
        let mut fence = Fence::default();
        let streams = [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|fd| File::from(fd.try_clone_to_owned()?).metadata());
        let state = self.state_dir.iter().map(|dir| dir.metadata());
        streams.into_iter().chain(state).flatten().for_each(|metadata| fence.exclude(&metadata));
        self.output_dir.iter().for_each(|dir| fence.exclude_outputs(dir));
        fence
    }
}
