//! Generated lists of parts, whole and damaged.

use allot_client::Part;
use fastrand::Rng;
use serde_json::json;

use super::parse;
use crate::fuzzing::{assert_names_first_bad_line, damaged, for_each_seed, pick, saved, word};

const LETTERS: &[&str] = &[
    "a",
    "7",
    "_",
    "/",
    " ",
    "\"",
    "\\",
    "\n",
    "\0",
    "é",
    "😀",
    "\u{feff}",
    "\u{2028}",
    " at line ",
];
const SYNTAX: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    "\\ud800",
    "-",
    "0",
    ".0",
    "e999",
    "null",
    "\"name\"",
    "18446744073709551616",
];
/// A number with a fraction is read as an `f64`, which has all the digits only of one below this.
const EXACT_FLOATS: u64 = 1 << 49;

/// A number of any length, and one of the ways to write it.
fn number(rng: &mut Rng) -> (u64, String) {
    let value = rng.u64(..).checked_shr(rng.u32(..=64)).unwrap_or(0);
    let text = match rng.u8(..4) {
        0 => format!("\"{value}\""),
        1 => format!("\"{value}.0\""),
        2 if value < EXACT_FLOATS => format!("{value}.0"),
        _ => value.to_string(),
    };
    (value, text)
}

/// The text that a checksum stands for, and its JSON.
fn checksum(rng: &mut Rng) -> (String, String) {
    let (text, digits) = (word(rng, LETTERS), (rng.i128(..) >> rng.u32(..128)).to_string());
    match rng.u8(..3) {
        0 => (String::new(), "null".into()),
        1 => (digits.clone(), digits),
        _ => (text.clone(), json!(text).to_string()),
    }
}

/// A part, and its line.
fn part(rng: &mut Rng, name: String) -> (Part, String) {
    let [(marks, marks_json), (bytes, bytes_json)] = [number(rng), number(rng)];
    let mut fields =
        vec![("name", json!(name).to_string()), ("marks", marks_json), ("bytes", bytes_json)];
    let mut part = Part::new(name, marks, bytes);
    if rng.bool() {
        let (text, json) = checksum(rng);
        part = part.checksum(text);
        fields.push(("checksum", json));
    }
    if rng.bool() {
        let ranges = Vec::from_iter((0..rng.u8(..4)).map(|_| [number(rng), number(rng)]));
        part = part.ranges(ranges.iter().map(|[begin, end]| begin.0..end.0));
        let pairs = ranges.iter().map(|[begin, end]| format!("[{},{}]", begin.1, end.1));
        fields.push(("ranges", format!("[{}]", Vec::from_iter(pairs).join(","))));
    }
    if rng.bool() {
        fields.push(("unknown", r#"{"name": [null, -1.5]}"#.into()));
    }
    rng.shuffle(&mut fields);
    let gap = pick(rng, &["", " ", "\t"]);
    let fields = fields.iter().map(|(key, value)| format!("{gap}\"{key}\":{gap}{value}{gap}"));
    (part, format!("{gap}{{{}}}{gap}", Vec::from_iter(fields).join(",")))
}

fn list(rng: &mut Rng) -> (Vec<Part>, Vec<u8>) {
    let parts = (0..rng.u8(..6)).map(|index| {
        let name = format!("{}{index}", word(rng, LETTERS));
        part(rng, name)
    });
    let (parts, lines): (_, Vec<_>) = parts.unzip();
    (parts, saved(rng, &lines, &["\n", "\r\n"]))
}

#[test]
fn a_valid_list_reads_back_as_it_was_written() {
    for_each_seed(|rng| {
        let (parts, file) = list(rng);
        assert_eq!(format!("{:?}", parse(&file, str::to_owned).unwrap()), format!("{parts:?}"));
    });
}

#[test]
fn a_damaged_list_loses_no_line_or_is_refused_at_its_first_bad_one() {
    for_each_seed(|rng| {
        let (_, file) = list(rng);
        let file = damaged(rng, file, SYNTAX);
        let parsed = parse(&file, str::to_owned).map_err(|error| error.to_string());
        let Ok(text) = allot_data::text::decode(&file) else {
            return assert_eq!(parsed.unwrap_err(), "it is not UTF-8 text");
        };
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        match parsed {
            Ok(parts) => {
                assert_eq!(parts.len(), lines.iter().filter(|it| !it.trim().is_empty()).count())
            }
            Err(error) => {
                assert_names_first_bad_line(&error, &lines, |it| parse(it, str::to_owned).is_ok())
            }
        }
    });
}
