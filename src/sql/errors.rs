//! Errors on their way into DataFusion and out of it.

use datafusion::error::DataFusionError;

pub const NO_MEMORY: &str = "the query needs more memory than --memory allows";

pub fn to_datafusion(error: anyhow::Error) -> DataFusionError {
    DataFusionError::External(format!("{error:#}").into())
}

/// The cause, without the layers that it has passed through.
pub fn in_words(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::External(cause) => cause.to_string(),
        DataFusionError::ArrowError(cause, _) => cause.to_string(),
        DataFusionError::ResourcesExhausted(cause) => {
            format!("{NO_MEMORY}: {cause}")
        }
        cause => cause.strip_backtrace().replace('\n', " "),
    }
}

/// The first few names in quotes, and a count of the rest.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_NAMED: usize = 5;
    let mut names = names.into_iter();
    let named = Vec::from_iter(names.by_ref().take(MOST_NAMED).map(|name| format!("{name:?}")));
    match names.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
