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
use anyhow::{Error, Result, ensure};
use tokio::task::spawn_blocking;

use crate::parquet::{self, ParquetFile, Survey};

/// By the name of the part.
pub type Inputs = BTreeMap<String, Input>;

#[derive(Clone)]
pub enum Input {
    Parquet(Arc<ParquetFile>),
    Any(Arc<InputFile>),
    /// A Parquet file that is known by all its bytes, with its count of row groups or why it has none.
    HashedParquet(Arc<(InputFile, Result<u64, String>)>),
}

impl Input {
    pub fn path(&self) -> PathBuf {
        self.either(|file| file.path.clone(), InputFile::path)
    }

    pub fn id(&self) -> Option<(u64, u64)> {
        self.either(|file| Some(file.id), InputFile::id)
    }

    pub fn marks(&self) -> u64 {
        match self {
            Self::HashedParquet(hashed) => *hashed.1.as_ref().unwrap_or(&1),
            _ => self.either(ParquetFile::marks, |_| 1),
        }
    }

    /// As it is announced.
    pub fn bytes(&self) -> u64 {
        if self.marks() == 0 { 0 } else { self.either(ParquetFile::bytes, InputFile::bytes) }
    }

    pub fn checksum(&self) -> String {
        self.either(|file| format!("{:032x}", file.checksum), InputFile::checksum)
    }

    /// Fails unless it is as it was announced. Blocks.
    pub fn check(self) -> Result<()> {
        match self {
            Self::Parquet(file) => file.reopen().map(drop),
            Self::Any(file) => file.check(),
            Self::HashedParquet(hashed) => {
                hashed.0.check().and(hashed.1.clone().map(drop).map_err(Error::msg))
            }
        }
    }

    fn either<T>(&self, by_footer: fn(&ParquetFile) -> T, by_bytes: fn(&InputFile) -> T) -> T {
        match self {
            Self::Parquet(file) => by_footer(file),
            Self::Any(file) => by_bytes(file),
            Self::HashedParquet(hashed) => by_bytes(&hashed.0),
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
    pub state_dirs: Vec<PathBuf>,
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
        let (this, folder, mut inputs) = (self.clone(), dir.to_owned(), Inputs::new());
        for (name, file) in
            spawn_blocking(move || this.survey(&folder, sum_column.as_deref())).await??.files
        {
            let name = rename(&name);
            let is_new = inputs.insert(name.clone(), Input::Parquet(file?)).is_none();
            ensure!(is_new, "two files in {} are both part {name:?}", dir.display());
        }
        Ok(inputs)
    }

    /// An edited value may leave a footer as it was. And a damaged file fails only its own task here.
    pub async fn hashed_parquet_files(&self, dir: &Path) -> Result<Inputs> {
        let (this, dir) = (self.clone(), dir.to_owned());
        let list = move || {
            let (names, footers): (Vec<_>, Vec<_>) =
                this.survey(&dir, None)?.files.into_iter().unzip();
            let input = |(file, footer): (InputFile, Result<Arc<ParquetFile>>)| {
                let marks =
                    footer.map(|footer| footer.marks()).map_err(|error| format!("{error:#}"));
                (file.name().into(), Input::HashedParquet((file, marks).into()))
            };
            Ok(files::named(&dir, names.into_iter(), &this.checksums)?
                .into_iter()
                .zip(footers)
                .map(input)
                .collect())
        };
        spawn_blocking(list).await?
    }

    fn survey(&self, dir: &Path, sum_column: Option<&str>) -> Result<Survey> {
        let survey = parquet::survey(dir, sum_column, &self.fence())?;
        let advice = match survey.others.len() {
            0 => "If this replica holds none, pass --allow-empty".into(),
            count => format!(
                "For its {count} other files, pass --files {:?} in place of --dir",
                dir.join("**")
            ),
        };
        ensure!(
            self.allow_empty || !survey.files.is_empty(),
            "found no Parquet files in {}. {advice}",
            dir.display()
        );
        parquet::warn_of(&survey.others);
        Ok(survey)
    }

    /// It also keeps out the files that this process prints to.
    fn fence(&self) -> Fence {
        let mut fence = Fence::default();
        let streams = [io::stdout().as_fd(), io::stderr().as_fd()]
            .map(|fd| File::from(fd.try_clone_to_owned()?).metadata());
        let state = self.state_dirs.iter().map(|dir| dir.metadata());
        streams.into_iter().chain(state).flatten().for_each(|metadata| fence.exclude(&metadata));
        self.output_dir.iter().for_each(|dir| fence.exclude_outputs(dir));
        fence
    }
}
