//! Words for a limit that is near or reached, and for the way out.

use allot_ledger::way_to_raise;
use allot_proto::v1;
use bytesize::ByteSize;

/// The alert rules have the same.
const NEAR_PERCENT: u64 = 80;

pub(super) fn in_force(limit: &v1::Limit) -> u64 {
    limit.lowered.as_ref().map_or(limit.value, |lowered| lowered.value)
}

/// What to do about a limit that is too low.
pub(super) fn way_out(limit: &v1::Limit) -> String {
    let look = match (&limit.lowered, &*limit.name) {
        (Some(lowered), _) => return format!("The cause is that {}", lowered.cause),
        (_, "leases") => "`allot lease list` shows who has them. ",
        (_, "scans" | "scan_memory_bytes" | "admission_memory_bytes" | "total_memory_bytes") => {
            "`allot scan list` shows what each scan takes, and `allot scan close` frees it. "
        }
        (_, "storages" | "waiters" | "hold_memory_bytes") => "`allot storage list` shows them. ",
        _ => "",
    };
    format!("{look}{}", way_to_raise(&limit.name, limit.value))
}

/// None unless the limit is near. It completes a sentence that begins with whoever has the limit.
pub(super) fn warning(limit: &v1::Limit) -> Option<String> {
    let (name, most) = (&limit.name, in_force(limit));
    let used = limit.used.filter(|&used| used > 0 && 100 * used > NEAR_PERCENT * most)?;
    let stands = if used >= most { "has reached" } else { "is near" };
    let [used, most] = [used, most].map(|number| match name.ends_with("_bytes") {
        true => ByteSize(number).to_string(),
        false => number.to_string(),
    });
    Some(format!("{stands} the limit `{name}`, with {used} of {most}. {}", way_out(limit)))
}
