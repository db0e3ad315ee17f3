//! A done scan has every block that was announced. Scans wait for all their replicas, and a replica
//! has the same parts after a restart, so every announcement counts.

use std::collections::BTreeSet;

use super::Violation;
use crate::history::History;

pub fn check(history: &History) -> Vec<Violation> {
    let mut violations = Vec::new();
    for scan in history.scans().values() {
        for &(answer, commits) in &scan.answers {
            let is_read = |name| commits.iter().any(|commit| commit.task.part == name);
            let read = scan.parts.iter().filter(|(_, part)| is_read(&part.name[..]));
            let read: BTreeSet<_> = read.flat_map(|(_, part)| &part.blocks).collect();
            let mut announced = scan.parts.iter();
            let missed =
                announced.find(|(_, part)| part.blocks.iter().any(|block| !read.contains(block)));
            violations.extend(missed.map(|&(join, part)| {
                Violation::of_ops(format!("the answer lacks data of {}", part.name), [join, answer])
            }));
        }
    }
    violations
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let ending = |commits: &[&Commit]| {
        of([join(0..1, &["1", "2"]), unknown(join(0..1, &["123"])), answer(2..3, commits)])
    };
    accepts(check, ending(&[&result("123", 0..3, 1)]));
    rejects(check, ending(&[&result("1", 0..1, 1), &result("2", 0..1, 2)]), "lacks data of 123");
    rejects(check, ending(&[]), "lacks data of 1");
}
