//! Checks what a replica says it holds. Later stages rely on these checks.

use std::collections::BTreeSet;

use allot_proto::internal::Limits;
use allot_proto::v1::{ErrorCode, Names, Part};

use crate::limits::{check_name, check_range, check_size};
use crate::{MergeTreeName, Result};

/// Checks each part, and puts its name in canonical form so that equal parts have equal names.
pub(crate) fn check_page(parts: &mut [Part], names: Names, limits: &Limits) -> Result<()> {
    if names == Names::Unspecified {
        return Err(ErrorCode::InvalidArgument
            .because("an announcement must say whether its names are files or MergeTree parts"));
    }
    for part in parts {
        check_name("a part's name", &part.name, limits)?;
        check_part(part, names, limits).map_err(|mut error| {
            error.message = format!("part {:?}: {}", part.name, error.message);
            error
        })?;
    }
    Ok(())
}

fn check_part(part: &mut Part, names: Names, limits: &Limits) -> Result<()> {
    let invalid = |message: String| ErrorCode::InvalidArgument.because(message);
    check_size("the checksum", part.checksum.len(), limits.name_bytes)?;
    check_range("the number of marks", part.marks, 0..=limits.marks_per_part)?;
    if part.marks == 0 && !part.ranges.is_empty() {
        return Err(invalid("it has data to read, but 0 marks".into()));
    }
    let mut previous_end = 0;
    for range in &part.ranges {
        let faulty =
            |fault: &str| Err(invalid(format!("the range {}..{} {fault}", range.begin, range.end)));
        if range.begin >= range.end {
            return faulty(if range.begin == range.end { "is empty" } else { "is reversed" });
        }
        if range.end > part.marks {
            return faulty(&format!("ends past its {} marks", part.marks));
        }
        if range.begin < previous_end {
            return faulty("overlaps or precedes the one before");
        }
        check_range("the number of bytes", range.bytes, 1..=limits.data_bytes)?;
        previous_end = range.end;
    }
    if names == Names::MergeTree {
        let parsed: MergeTreeName =
            part.name.parse().map_err(|why| invalid(format!("not a MergeTree name: {why}")))?;
        part.name = parsed.to_string();
    }
    Ok(())
}

pub(crate) fn check_distinct<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Result<()> {
    let mut seen = BTreeSet::new();
    match parts.into_iter().find(|part| !seen.insert(&part.name)) {
        None => Ok(()),
        Some(part) => {
            Err(ErrorCode::InvalidArgument
                .because(format!("part {:?} is announced twice", part.name)))
        }
    }
}

/// Roughly what the parts take in memory. It is part of the rules, so it uses no `size_of`.
pub(crate) fn memory_bytes(parts: &[Part]) -> u64 {
    let bytes = |part: &Part| 112 + part.name.len() + part.checksum.len() + 24 * part.ranges.len();
    parts.iter().map(bytes).sum::<usize>() as u64
}
