//! The flags that `work` and `run` share for checksums and for object stores.

use std::ffi::OsStr;

use allot_data::Location;
use allot_data::inputs::Hashing;
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

#[derive(clap::Args)]
pub struct ObjectFlags {
    /// Takes a hash of all its bytes as each input's checksum, and not an object's ETag or a Parquet
    /// file's footer. Every input is read for that before the start
    #[arg(long)]
    hash_contents: bool,

    /// Gives COMMAND an object's URL as its path, and not a local copy
    #[arg(long, requires = "command")]
    pub no_download: bool,
}

impl ObjectFlags {
    pub fn hashing(&self, otherwise: Hashing) -> Hashing {
        if self.hash_contents { Hashing::All } else { otherwise }
    }
}

/// Unlike clap's own parsers, it does not repeat what it refuses, which may hold a secret.
#[derive(Clone)]
pub struct PathOrUrl;

impl TypedValueParser for PathOrUrl {
    type Value = Location;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Location, clap::Error> {
        clap::builder::PathBufValueParser::new().parse_ref(command, flag, text)?;
        Location::parse(text).map_err(|error| command.clone().error(ErrorKind::InvalidValue, error))
    }
}
