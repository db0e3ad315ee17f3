//! A scan with a ref gets the total that the files are known to have, wherever they are.

use super::Violation;
use crate::history::{Call, History};

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for scan in history.scans().values() {
        let start = scan.all[0];
        let Call::StartScan { total: Some(known), .. } = start.call else { continue };
        for &(answer, commits) in &scan.answers {
            let total: u128 = commits.iter().map(|commit| u128::from(commit.output)).sum();
            if total != known.into() {
                let claim = format!("the total is {total}, and should be {known}");
                violations.push(Violation::of_ops(claim, [start, answer]));
            }
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let with = |total| {
        of([start(0..1, total), answer(2..3, &[&result("1", 0..1, 3), &result("2", 0..1, 4)])])
    };
    accepts(check, with(Some(7)));
    accepts(check, with(None));
    rejects(check, with(Some(8)), "is 7, and should be 8");
}
