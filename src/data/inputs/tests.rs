use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use tempfile::TempDir;

use super::*;
use crate::block_on;

fn tree(paths: &[&str]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for name in paths {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, name).unwrap();
    }
    dir
}

fn listed(dir: &TempDir, globs: &[&str], lister: &Lister) -> Result<Vec<Arc<Input>>> {
    let globs = Vec::from_iter(globs.iter().map(|glob| dir.path().join(glob).into()));
    Ok(block_on(lister.list(&Selection::Files(globs)))?.sorted)
}

/// The names with spaces between them, or the error.
fn names(dir: &TempDir, globs: &[&str], lister: &Lister) -> String {
    match listed(dir, globs, lister) {
        Ok(files) => Vec::from_iter(files.iter().map(|file| file.name())).join(" "),
        Err(error) => format!("{error:#}").replace(dir.path().to_str().unwrap(), ""),
    }
}

#[test]
fn a_name_is_the_path_below_the_fixed_start() {
    let dir = tree(&[
        "in/a.gz",
        "in/b.txt",
        "in/x/a.gz",
        "in/.c.gz",
        "in/.git/d.gz",
        "in/[1].txt",
        "odd/*.gz",
        "odd/e.gz",
    ]);
    for (globs, expected) in [
        (&["in/*.gz"][..], "a.gz"),
        (&["in/**/*.gz"], "a.gz x/a.gz"),
        (&["in/**"], "[1].txt a.gz b.txt x/a.gz"),
        (&["*/x/*"], "in/x/a.gz"),
        (&["in/?.{gz,txt}", "in/./a.gz"], "a.gz b.txt"),
        (&["in/.*.gz"], ".c.gz"),
        (&["in/**/*{.gz,.zst}"], "a.gz x/a.gz"),
        (&["odd/*.gz"], "*.gz e.gz"),
        (&["in/[1].txt"], "[1].txt"),
        (&["in/*.gz", "in/*.csv"], r#"no file matches "/in/*.csv""#),
        (&["inn/*"], r#"no file matches "/inn/*": there is no folder "/inn""#),
        (&["in"], r#""/in" is a folder. For all files in it, give "/in/**""#),
        (&["in/x/*", "in/*/a.gz"], r#""/in/x/a.gz" would count twice, as "a.gz" and as "x/a.gz""#),
    ] {
        assert_eq!(names(&dir, globs, &Lister::default()), expected);
    }
    assert!(names(&dir, &["in/a.gz", "in/x/a.gz"], &Lister::default()).contains("both be named"));
}

#[test]
fn a_name_that_is_not_utf8_is_refused_only_if_it_matches() {
    let dir = tree(&["in/a.gz"]);
    fs::write(dir.path().join("in").join(OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
    assert_eq!(names(&dir, &["in/*.gz"], &Lister::default()), "a.gz");
    let refusal = r#"the name of "/in/caf\xE9.txt" is not UTF-8. Rename it"#;
    assert_eq!(names(&dir, &["in/*"], &Lister::default()), refusal);
}

#[test]
fn outputs_are_no_inputs_by_any_path() {
    let dir = tree(&["in/a", "in/in/b", "in/out/a", "in/log"]);
    symlink("out", dir.path().join("in/alias")).unwrap();
    let fence = |output_dir| {
        let mut lister = Lister::default();
        lister.state_dirs.push(dir.path().join("in/log"));
        lister.output_dir = Some(Location::Local(dir.path().join(output_dir)));
        lister
    };
    assert_eq!(names(&dir, &["in/**"], &fence("in/out")), "a in/b");
    assert_eq!(names(&dir, &["in/*"], &fence(".")), "a");
    for (glob, output_dir) in [("in/*", "in"), ("in/alias/*", "in/out"), ("in/**", ".")] {
        assert!(names(&dir, &[glob], &fence(output_dir)).contains("a folder of their own"));
    }
}

#[test]
fn a_checksum_follows_the_bytes_and_nothing_else() {
    let dir = tree(&["a/x", "b/x"]);
    let path = dir.path().join("a/x");
    fs::copy(&path, dir.path().join("b/x")).unwrap();
    let mut lister = Lister::default();
    let checksums = lister.checksums.clone();
    let relist = || listed(&dir, &["a/x"], &lister).unwrap().remove(0);
    let (saved, before) = (dir.path().join("saved"), relist());
    assert_eq!(
        before.checksum(),
        listed(&dir, &["b/x"], &Lister::default()).unwrap()[0].checksum()
    );
    // Only a file that has lain still for a moment is remembered.
    while checksums.save(&saved).and_then(|()| saved.metadata()).unwrap().len() <= 16 {
        relist();
    }
    let written = path.metadata().unwrap().modified().unwrap();
    File::open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    block_on(before.check()).unwrap();

    fs::write(&path, "a/y").unwrap();
    File::open(&path).unwrap().set_modified(written).unwrap();
    assert!(
        block_on(before.check())
            .unwrap_err()
            .to_string()
            .ends_with("has changed since it was listed")
    );
    lister.checksums = Checksums::load(&saved).into();
    let after = listed(&dir, &["a/x"], &lister).unwrap();
    assert_ne!(after[0].checksum(), before.checksum());
}

#[test]
fn a_link_that_leads_nowhere_is_an_input_whose_task_fails() {
    let dir = tree(&["in/a"]);
    ["in/b", "in/.#lock"].iter().for_each(|name| symlink("gone", dir.path().join(name)).unwrap());
    let files = listed(&dir, &["in/*"], &Lister::default()).unwrap();
    assert_eq!(
        Vec::from_iter(files.iter().map(|file| block_on(file.check()).is_ok())),
        [true, false]
    );
}
