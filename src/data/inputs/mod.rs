//! Files and objects as parts. A [`Lister`] finds them, and an [`Input`] is one as it was then.
//!
//! An input is named by its path below a folder, so that copies in different places have one name. It
//! has one mark, or as a Parquet file one for each row group. Its checksum is the first of these that
//! was taken: a hash of all its bytes, the store's ETag, or a hash of its Parquet footer.

mod checksums;
mod copy;
mod dir;
mod fence;
mod glob;
mod list_file;
mod lister;
mod objects;
mod overlaps;
mod pattern;
mod selection;
mod tables;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use allot_client::Part;
use anyhow::{Context, Error, Result, bail, ensure};
use parquet::file::metadata::ParquetMetaData;

use crate::parquet::Footer;
use crate::store::Object;
use crate::{Location, blocking};
pub use checksums::Checksums;
use checksums::Version;
pub use copy::LocalCopy;
pub use dir::without_extension;
pub use lister::{Format, Hashing, Lister};
pub use selection::Selection;

/// A part with no marks, whose checksum keeps lists of two snapshots out of one scan.
const SNAPSHOT_PART: &str = "(the table's snapshot)";

/// A file or an object, as it was when it was listed.
pub struct Input {
    name: String,
    /// Whether its part's name leaves out `.parquet`.
    hides_extension: bool,
    place: Place,
    /// Only for what is listed as Parquet: its footer, or why it has none.
    footer: Option<Arc<Result<Footer, String>>>,
    /// Only for what is listed as a [table](Format::Table).
    stamp: Option<u128>,
}

enum Place {
    /// It has no version if it was not hashed, or could not be read. Its task then fails, and the
    /// others need not.
    File {
        root: Arc<Path>,
        version: Option<Version>,
    },
    Object {
        object: Arc<Object>,
        hash: Option<u128>,
    },
    /// It is only a name, with no data here.
    Key {
        checksum: &'static str,
    },
}

impl Input {
    fn of_file(root: &Arc<Path>, name: String) -> Self {
        let place = Place::File { root: root.clone(), version: None };
        Self { name, hides_extension: false, place, footer: None, stamp: None }
    }

    fn of_object(object: Arc<Object>, name: String) -> Self {
        let place = Place::Object { object, hash: None };
        Self { name, hides_extension: false, place, footer: None, stamp: None }
    }

    /// That of its part.
    pub fn name(&self) -> &str {
        if self.hides_extension { without_extension(&self.name) } else { &self.name }
    }

    /// A path is absolute, so no program takes it for a flag. A [key](Inputs::of_keys) has only its name.
    pub fn location(&self) -> Location {
        match &self.place {
            Place::File { root, .. } => Location::Local(root.join(&self.name)),
            Place::Object { object, .. } => Location::Remote(object.url()),
            Place::Key { .. } => Location::Local(self.name.clone().into()),
        }
    }

    /// None unless it is a local file.
    pub fn path(&self) -> Option<PathBuf> {
        let Place::File { root, .. } = &self.place else { return None };
        Some(root.join(&self.name))
    }

    /// Whether it was listed as Parquet, so that a task may be only some of it.
    pub fn has_row_groups(&self) -> bool {
        self.footer.is_some()
    }

    /// Those of its part.
    pub fn marks(&self) -> u64 {
        self.sound_footer().map_or(1, Footer::marks)
    }

    /// Those of its part. They are 0 only with no marks, so that an empty file is a task too.
    pub fn bytes(&self) -> u64 {
        match (self.sound_footer(), &self.place) {
            (Some(footer), _) => footer.bytes(),
            (None, Place::File { version, .. }) => version.map_or(0, |it| it.bytes).max(1),
            (None, Place::Object { object, .. }) => object.bytes.max(1),
            (None, Place::Key { .. }) => 1,
        }
    }

    /// That of its part.
    pub fn checksum(&self) -> String {
        let hash = match &self.place {
            Place::Object { object, hash: None } => return format!("etag:{}", object.e_tag()),
            Place::Object { hash, .. } => *hash,
            Place::Key { checksum } => return checksum.to_string(),
            Place::File { version: Some(version), .. } => Some(version.checksum),
            Place::File { version: None, .. } => self.sound_footer().map(|it| it.checksum),
        };
        hash.map_or("unreadable".into(), |hash| format!("{hash:032x}"))
    }

    /// Two listings of a [table](Format::Table) that give it the same stamp have seen the same bytes,
    /// which a footer's checksum does not prove. None for a file that has only just been written.
    pub fn stamp(&self) -> Option<u128> {
        self.stamp
    }

    /// The whole footer of a [table](Format::Table)'s file.
    pub fn metadata(&self) -> Result<&Arc<ParquetMetaData>> {
        self.footer()?.metadata.as_ref().context("it was not listed as a table")
    }

    /// A file's device and inode.
    pub fn id(&self) -> Option<(u64, u64)> {
        let Place::File { version, .. } = &self.place else { return None };
        version.map(|it| it.id).or_else(|| Some(self.sound_footer()?.stamp.as_ref()?.id))
    }

    /// Fails unless it is still as it was listed.
    pub async fn check(self: &Arc<Self>) -> Result<()> {
        let this = self.clone();
        match &self.place {
            Place::File { .. } => blocking(move || this.check_file()).await?,
            Place::Object { object, .. } => object.check().await?,
            Place::Key { .. } => {}
        }
        self.check_footer()
    }

    fn check_file(&self) -> Result<()> {
        match (&self.place, self.sound_footer()) {
            (Place::File { root, version: None }, Some(footer)) => {
                let path = root.join(&self.name);
                footer
                    .reopen(&path)
                    .map(drop)
                    .with_context(|| format!("cannot read {}", path.display()))
            }
            (Place::File { root, version: None }, None) => compare(&root.join(&self.name), None),
            _ => self.check_hash(),
        }
    }

    /// Passes if it is no file that was hashed. Blocks.
    pub(crate) fn check_hash(&self) -> Result<()> {
        let Place::File { root, version: listed @ Some(_) } = &self.place else { return Ok(()) };
        compare(&root.join(&self.name), *listed)
    }

    fn check_footer(&self) -> Result<()> {
        if self.has_row_groups() { self.footer().map(drop) } else { Ok(()) }
    }

    pub(crate) fn footer(&self) -> Result<&Footer> {
        let footer = self.footer.as_deref().context("it was not listed as Parquet")?.as_ref();
        let footer = footer.map_err(|why| Error::msg(why.clone()));
        footer.with_context(|| format!("cannot read {}", self.location()))
    }

    fn sound_footer(&self) -> Option<&Footer> {
        self.footer.as_deref()?.as_ref().ok()
    }

    pub(crate) fn object(&self) -> Option<&Arc<Object>> {
        let Place::Object { object, .. } = &self.place else { return None };
        Some(object)
    }
}

fn compare(path: &Path, listed: Option<Version>) -> Result<()> {
    let checked = Version::of(path, |stamp| listed?.checksum_if(stamp));
    let now = checked.with_context(|| format!("cannot read {}", path.display()))?;
    let is_same = listed.is_some_and(|listed| listed.checksum == now.checksum);
    ensure!(is_same, "{} has changed since it was listed", path.display());
    Ok(())
}

/// The inputs of one listing, in order of name.
#[derive(Default)]
pub struct Inputs {
    sorted: Vec<Arc<Input>>,
    snapshot: Option<String>,
}

impl Inputs {
    /// Inputs that are only names, each with its checksum. Fails if a name is there twice.
    pub fn of_keys(keys: impl IntoIterator<Item = (String, &'static str)>) -> Result<Self> {
        let input = |(name, checksum)| {
            let place = Place::Key { checksum };
            Arc::new(Input { name, hides_extension: false, place, footer: None, stamp: None })
        };
        let mut sorted = Vec::from_iter(keys.into_iter().map(input));
        sorted.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        match sorted.array_windows().find(|[one, other]| one.name == other.name) {
            Some([twice, _]) => bail!("the key {:?} is there twice", twice.name),
            None => Ok(Self { sorted, snapshot: None }),
        }
    }

    /// The input of this part.
    pub fn get(&self, name: &str) -> Option<&Arc<Input>> {
        self.sorted.binary_search_by(|input| input.name().cmp(name)).ok().map(|at| &self.sorted[at])
    }

    /// Each of them.
    pub fn all(&self) -> &[Arc<Input>] {
        &self.sorted
    }

    /// The sound footer that was read here of the same bytes.
    fn footer_of(&self, input: &Input) -> Option<Arc<Result<Footer, String>>> {
        let same =
            self.get(input.name()).filter(|it| it.stamp.is_some() && it.stamp == input.stamp);
        same?.footer.clone().filter(|footer| footer.is_ok())
    }

    /// What a replica announces of them.
    pub fn parts(&self) -> Vec<Part> {
        let part =
            |it: &Arc<Input>| Part::new(it.name(), it.marks(), it.bytes()).checksum(it.checksum());
        self.sorted.iter().map(part).collect()
    }

    /// What the lists of files said that they are of.
    pub fn snapshot(&self) -> Option<&str> {
        self.snapshot.as_deref()
    }

    /// For a replica to announce as well, if others may have lists of their own.
    pub fn snapshot_part(&self) -> Option<Part> {
        self.snapshot.as_ref().map(|snapshot| Part::new(SNAPSHOT_PART, 0, 0).checksum(snapshot))
    }

    /// Fails if a Parquet file has no sound footer. Without this, only that file's task would.
    pub fn check_footers(&self) -> Result<()> {
        self.sorted.iter().try_for_each(|input| input.check_footer())
    }
}
