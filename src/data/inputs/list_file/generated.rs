//! Generated lists of files, whole and damaged. No file is opened, and no store is asked.

use fastrand::Rng;

use super::{List, parse};
use crate::Location;
use crate::fuzzing::{assert_names_first_bad_line, damaged, for_each_seed, pick, saved, word};

const LETTERS: &[&str] =
    &["a", "b.gz", ".c", "d e", "k=1", "%2F", "*", "#", "?", "\\", "é", "😀", "f\u{2028}"];
const SYNTAX: &[&str] =
    &["/", "/./", ".", "..", "://", "s3://", "\nftp://", "/\n", "?sig=", "# snapshot ", " "];

fn path(rng: &mut Rng) -> String {
    Vec::from_iter((0..rng.u8(1..4)).map(|_| word(rng, LETTERS))).join("/")
}

/// A file's folder and name, and its line.
fn file(rng: &mut Rng) -> ((Location, String), String) {
    let start = pick(rng, &["", "./", "/", "s3://b/", "gs://b/", "az://b/"]);
    let (folder, name) = (rng.bool().then(|| path(rng)), path(rng));
    let line = match &folder {
        Some(folder) => format!("{start}{folder}/./{name}"),
        None => format!("{start}{name}"),
    };
    let root = format!("{start}{}", folder.unwrap_or_default());
    let root = match start.contains("://") {
        true => Location::parse(root).unwrap(),
        false => Location::Local(std::env::current_dir().unwrap().join(root)),
    };
    ((root, name), line)
}

fn list(rng: &mut Rng) -> (List, Vec<u8>) {
    let (mut list, mut lines) = (List::default(), Vec::new());
    for _ in 0..rng.u8(..6) {
        if rng.u8(..5) == 0 {
            let snapshot = format!("{} {}", path(rng), rng.u64(..));
            lines.push(format!("# snapshot {snapshot}"));
            list.snapshots.push(snapshot);
        } else {
            let (file, line) = file(rng);
            lines.push(line);
            list.files.push(file);
        }
    }
    (list, saved(rng, &lines, &["\n", "\r\n", "\r", "\n\u{feff}"]))
}

#[test]
fn a_valid_list_reads_back_as_it_was_written() {
    for_each_seed(|rng| {
        let (written, file) = list(rng);
        let read = parse(&file).unwrap();
        assert_eq!((read.files, read.snapshots), (written.files, written.snapshots));
    });
}

#[test]
fn a_damaged_list_loses_no_line_or_is_refused_at_its_first_bad_one() {
    for_each_seed(|rng| {
        let (_, file) = list(rng);
        let file = damaged(rng, file, SYNTAX);
        let parsed = parse(&file).map_err(|error| format!("{error:#}"));
        let Ok(text) = crate::text::decode(&file) else {
            return assert_eq!(parsed.err().unwrap(), "it is not UTF-8 text");
        };
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = Vec::from_iter(text.split_inclusive('\n'));
        let is_filled = |line: &&&str| !line.trim_start_matches('\u{feff}').trim().is_empty();
        match parsed {
            _ if text.contains('\0') => assert!(parsed.err().unwrap().contains("a zero byte")),
            Ok(List { files, snapshots }) => {
                assert_eq!(files.len() + snapshots.len(), lines.iter().filter(is_filled).count())
            }
            Err(error) => assert_names_first_bad_line(&error, &lines, |it| parse(it).is_ok()),
        }
    });
}
