//! Lists a job's files, and keeps their checksums on disk so that the next run hashes only those
//! that changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Definition;
use crate::inputs::{Checksums, Format, Hashing, Inputs, Lister, Selection};
use crate::{Location, blocking, outputs};

/// The files or objects that are a job's inputs.
pub struct Files {
    /// Which they are.
    pub selection: Selection,
    /// It passes over the job's own folders.
    pub lister: Lister,
    checksums_path: PathBuf,
}

impl Files {
    /// The job's [folder](super::folder) lies within `state`. Blocks.
    pub fn new(
        selection: Selection,
        definition: &Definition,
        output_dir: Option<Location>,
        state: &Path,
        id: &str,
    ) -> Self {
        let mut lister = Lister::new(match definition.reads_parquet {
            true => Format::Parquet { sum_column: None, hides_extension: false },
            false => Format::Any,
        });
        let folder = super::folder(state, id);
        let checksums_path = folder.join("checksums");
        // An edited value may leave a footer as it was.
        lister.hashing = Hashing::Files;
        lister.checksums = Arc::new(Checksums::load(&checksums_path));
        (lister.output_dir, lister.state_dirs) = (output_dir, vec![state.into(), folder]);
        Self { selection, lister, checksums_path }
    }

    /// Fails if an input's name could not be that of its output.
    pub async fn list(&self) -> Result<Inputs> {
        let inputs = self.lister.list(&self.selection).await?;
        let mut published = inputs.all().iter().filter(|_| self.lister.output_dir.is_some());
        published.try_for_each(|input| outputs::check_name(input.name())).map(|()| inputs)
    }

    /// Saves the checksums of the last listing. A failure costs only time.
    pub async fn remember(&self) -> Result<()> {
        let (checksums, path) = (self.lister.checksums.clone(), self.checksums_path.clone());
        let save = move || checksums.save(&path).with_context(|| format!("cannot write {path:?}"));
        blocking(save).await.context("the next run has to read all inputs again")
    }
}
