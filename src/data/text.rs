//! Decodes the text files that users write or export, which some Windows tools save as UTF-16.

use anyhow::{Result, ensure};

/// UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!malformed, "it is not UTF-8 text");
    Ok(text.into_owned())
}
