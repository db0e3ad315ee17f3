//! Every mark of a done scan has exactly one commit, which some replica really sent.

use std::ops::Range;

use super::Violation;
use crate::history::{Call, History, ScanOps};

pub fn check(history: &History) -> Vec<Violation> {
    history.scans().values().flat_map(|scan| two_winners(scan).chain(wrong_answer(scan))).collect()
}

/// A pin wins a task just as a commit does.
fn two_winners<'a>(scan: &ScanOps<'a>) -> impl Iterator<Item = Violation> {
    let wins = scan.all.iter().filter(|op| op.succeeded()).filter_map(|&op| match &op.call {
        Call::Commit { commit, .. } => Some((op, &commit.task)),
        Call::Pin { task, .. } => Some((op, task)),
        _ => None,
    });
    wins.clone().enumerate().filter_map(move |(position, (later, task))| {
        let mut earlier = wins.clone().take(position);
        let (earlier, _) = earlier.find(|(_, other)| other.overlaps(task) && *other != task)?;
        Some(Violation::of_ops("two attempts at one task were both accepted", [earlier, later]))
    })
}

fn wrong_answer(scan: &ScanOps) -> Option<Violation> {
    scan.answers.iter().find_map(|&(answer, commits)| {
        let wrong = |claim: String| Some(Violation::of_ops(claim, [answer]));
        let mut blocks = Vec::new();
        for commit in commits {
            let name = &commit.task.part;
            let part = scan.parts.iter().find(|(_, part)| part.name == *name);
            let is_sent = scan.commits.iter().any(|(_, sent)| *sent == commit);
            let Some((_, part)) = part.filter(|_| is_sent) else {
                return wrong(format!("no replica sent {commit:?}"));
            };
            let of_part =
                commits.iter().map(|commit| &commit.task).filter(|task| task.part == *name);
            let mut marks: Vec<_> = of_part.map(|task| task.begin..task.end).collect();
            marks.sort_unstable_by_key(|range| range.start);
            let follow =
                |end, next: &Range<u64>| (next.start == end && next.end > end).then_some(next.end);
            if marks.iter().try_fold(0, follow) != Some(part.marks) {
                return wrong(format!(
                    "{name} has {} marks, and the answer has {marks:?}",
                    part.marks
                ));
            }
            blocks.extend(part.blocks.iter().map(|block| (block, name)));
        }
        blocks.sort_unstable();
        blocks.dedup();
        let twice = blocks.windows(2).find(|pair| pair[0].0 == pair[1].0)?;
        wrong(format!("a block counts in both {} and {}", twice[0].1, twice[1].1))
    })
}

#[test]
fn tells_good_histories_from_bad() {
    use super::story::*;
    let (head, tail, backup) =
        (result("12", 0..1, 1), result("12", 1..2, 2), result("12", 1..2, 3));
    let source = result("1", 0..1, 4);
    let ending = |commits: &[&Commit]| {
        let sent = [&head, &tail, &backup, &source].map(|sent| unknown(commit(2..3, sent)));
        of([&[join(0..1, &["12", "1"])], &sent[..], &[answer(4..5, commits)]].concat())
    };
    accepts(check, ending(&[&backup, &head]));
    rejects(check, ending(&[&head]), "the answer has [0..1]");
    rejects(check, ending(&[&head, &tail, &backup]), "the answer has [0..1, 1..2, 1..2]");
    rejects(check, ending(&[&head, &tail, &source]), "counts in both");
    rejects(check, ending(&[&head, &Commit { output: 9, ..tail.clone() }]), "no replica sent");

    let pin = done(0..1, Call::Pin { scan: "q".into(), task: tail.task.clone() });
    accepts(
        check,
        of([pin.clone(), commit(1..2, &tail), refused(commit(1..2, &backup), "StaleToken")]),
    );
    rejects(check, of([commit(0..1, &tail), commit(0..1, &backup)]), "both accepted");
    rejects(check, of([pin, commit(1..2, &backup)]), "both accepted");
}
