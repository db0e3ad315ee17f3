//! The columns that Hive keeps in folders' names, as in `year=2024/part-0.parquet`.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// Each column of a file's name with its value, from the outermost folder on.
pub fn columns(file: &str) -> impl Iterator<Item = (Cow<'_, str>, Option<Cow<'_, str>>)> {
    // Not every writer escapes, so `100%` stands for itself.
    let decoded = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let folders = file.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
    let pairs = folders.filter_map(|it| it.split_once('=')).filter(|(name, _)| !name.is_empty());
    pairs.map(move |(name, value)| (decoded(name), (value != NULL).then(|| decoded(value))))
}
