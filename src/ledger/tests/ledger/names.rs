//! Any text as the name of a MergeTree part, and any list of such parts as an announcement.

use allot_proto::MergeTreeName;
use allot_proto::v1::{self, ErrorCode, Names, Verdict};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use crate::driver::{self, Driver};
use crate::fuzz;

/// Nearly always valid, in any spelling, and with numbers at the ends of their types.
fn plausible_name() -> impl Strategy<Value = String> {
    let partition = select(&["all", "all", "all", "-5", "é", "patch-0-all"][..]);
    let block = || prop_oneof![6 => -1..5i64, 1 => select(&[i64::MIN, i64::MIN + 1, i64::MAX - 1, i64::MAX][..])];
    let level =
        || select(&["0", "0", "1", "+1", "02", "999999999", "4294967294", "4294967295"][..]);
    (partition, block(), block(), level(), option::of(level())).prop_map(
        |(partition, one, other, level, mutation)| {
            let mutation = mutation.map(|it| format!("_{it}")).unwrap_or_default();
            format!("{partition}_{}_{}_{level}{mutation}", one.min(other), one.max(other))
        },
    )
}

fn any_name() -> impl Strategy<Value = String> {
    let spoiled =
        (plausible_name(), any::<Index>(), "[-+_0-9 é]{0,2}").prop_map(|(mut name, at, text)| {
            name.insert_str(name.floor_char_boundary(at.index(name.len() + 1)), &text);
            name
        });
    prop_oneof![4 => spoiled, 1 => any::<String>(), 1 => "[-+_0-9a]{0,12}"]
}

fn parts() -> impl Strategy<Value = Vec<v1::Part>> {
    let name = prop_oneof![30 => plausible_name(), 1 => any_name()];
    vec((name, fuzz::part()).prop_map(|(name, part)| v1::Part { name, ..part }), 0..6)
}

proptest! {
    #![proptest_config(crate::seeded(500))]

    #[test]
    fn a_name_is_refused_or_reads_back_as_it_is_shown(text in any_name()) {
        if let Ok(name) = text.parse::<MergeTreeName>() {
            prop_assert!(name.min_block <= name.max_block && name.contains(&name));
            prop_assert_eq!(name.to_string().parse(), Ok(name));
        }
    }

    #[test]
    fn whatever_is_announced_no_block_is_read_twice(lists in vec(parts(), 1..5), gathered in 1..4usize) {
        let mut driver = Driver::default();
        let lease = driver.open(None).unwrap();
        let scan = driver.start(lease, driver::scan(gathered, 1 << 39)).unwrap();
        for (replica, parts) in lists.iter().enumerate() {
            let joined = driver.announce(lease, scan, &replica.to_string(), Names::MergeTree, parts.clone());
            let refusals = [ErrorCode::InvalidArgument, ErrorCode::TooLarge, ErrorCode::ScanFailed];
            prop_assert!(joined.err().is_none_or(|error| refusals.contains(&error.code())));
            driver.restart();
        }
        let mut read = Vec::<MergeTreeName>::new();
        for (replica, parts) in lists.iter().enumerate() {
            let pages = driver.plan_pages(lease, scan, &replica.to_string()).unwrap_or_default();
            let plans = pages.iter().flat_map(|page| &page.parts).filter(|it| it.verdict() == Verdict::Read);
            read.extend(plans.map(|plan| parts[plan.part as usize].name.parse::<MergeTreeName>().unwrap()));
        }
        for one in &read {
            prop_assert!(!one.is_drop_range() && !one.is_patch());
            prop_assert!(read.iter().all(|other| other == one || !other.overlaps(one)), "{:?}", read);
        }
    }
}
