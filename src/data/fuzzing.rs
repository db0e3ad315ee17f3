//! Makes seeded input for the tests of the lists that users write. `allot`'s tests use it too.
//!
//! `ALLOT_LIST_CASES=1000000` has each test try so many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const QUICK_CASES: u64 = 2000;
/// Each means something to a decoder of text, or to what splits that into lines.
const ODD_BYTES: [&[u8]; 8] =
    [b"\n", b"\r", b"\r\n", b"\0", b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\xc3"];

/// Names the seed at which `check` panics.
pub fn for_each_seed(check: impl Fn(&mut Rng)) {
    let cases = std::env::var("ALLOT_LIST_CASES").map_or(QUICK_CASES, |it| it.parse().unwrap());
    for seed in 0..cases {
        let checked = catch_unwind(AssertUnwindSafe(|| check(&mut Rng::with_seed(seed))));
        assert!(checked.is_ok(), "seed {seed} failed");
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One to four of the pieces, joined.
pub fn word(rng: &mut Rng, pieces: &[&str]) -> String {
    (0..rng.usize(1..=4)).map(|_| pick(rng, pieces)).collect()
}

/// The lines as some editor might save them: in any encoding that we read, with blank ones between.
pub fn saved(rng: &mut Rng, lines: &[String], line_ends: &[&str]) -> Vec<u8> {
    let end = pick(rng, line_ends);
    let mut text = String::new();
    for line in lines {
        if rng.u8(..4) == 0 {
            text.extend([pick(rng, &["", " \t"]), end]);
        }
        text.extend([line, end]);
    }
    let text = text.strip_suffix(end).filter(|_| rng.bool()).unwrap_or(&text);
    let marked = format!("\u{feff}{text}");
    match rng.u8(..6) {
        0 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        2 => marked.into(),
        _ => text.into(),
    }
}

/// The file after a few random edits, some of which put in `syntax`. Now and then it is only noise.
pub fn damaged(rng: &mut Rng, mut file: Vec<u8>, syntax: &[&str]) -> Vec<u8> {
    if rng.u8(..8) == 0 {
        let highest = pick(rng, &[0x7f, 0xff]);
        return (0..rng.usize(..64)).map(|_| rng.u8(..=highest)).collect();
    }
    for _ in 0..rng.usize(1..=3) {
        let start = rng.usize(..=file.len());
        let end = file.len().min(start + pick(rng, &[0, 0, 1, 2, 8, 1000]));
        let replacement = match rng.u8(..6) {
            0 => Vec::new(),
            1 => vec![rng.u8(..)],
            2 => pick(rng, &ODD_BYTES).into(),
            3 => file[rng.usize(..=start)..end].into(),
            _ => word(rng, syntax).into(),
        };
        file.splice(start..end, replacement);
    }
    file
}

/// Asserts that the error names the first line with which the list stops being `valid`. Each of
/// `lines` has its line end.
pub fn assert_names_first_bad_line(error: &str, lines: &[&str], valid: impl Fn(&[u8]) -> bool) {
    // The decoder takes off one byte-order mark, which must not be one that the lines have.
    let up_to = |count: usize| format!("\u{feff}{}", lines[..count].concat());
    let first_bad = (1..=lines.len()).find(|&count| !valid(up_to(count).as_bytes()));
    let named = error.strip_prefix("line ").and_then(|rest| rest.split([':', ',']).next());
    let expected = first_bad.expect("every line is valid").to_string();
    assert_eq!(named, Some(&*expected), "{error:?} for {lines:?}");
}
