//! Checks that the commands in `--help` and in the manual parse. `allot-sql` has these tests too.

use std::path::Path;

use clap::{CommandFactory, Parser};

use crate::Cli;

fn assert_parses(line: &str) {
    let words = shlex::split(line).unwrap().into_iter();
    let words = words.take_while(|word| !["&", "&&", "|", ">", "2>"].contains(&word.as_str()));
    if let Err(error) = Cli::try_parse_from(words) {
        panic!("{line}\n{error}");
    }
}

fn assert_has_examples(command: &clap::Command, path: &str) {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let examples = Vec::from_iter(help.lines().filter(|line| line.trim().starts_with(path)));
    assert!(!examples.is_empty(), "`{path}` has no example");
    examples.into_iter().for_each(assert_parses);
    for inner in command.get_subcommands().filter(|inner| !inner.is_hide_set()) {
        assert_has_examples(inner, &format!("{path} {}", inner.get_name()));
    }
}

#[test]
fn each_command_has_an_example_that_parses() {
    assert_has_examples(&Cli::command(), env!("CARGO_PKG_NAME"));
}

#[test]
fn the_commands_in_the_manual_parse() {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let checkout = folders.find(|folder| folder.join("docs").exists()).unwrap();
    let pages = walkdir::WalkDir::new(checkout.join("docs"))
        .into_iter()
        .map(|page| page.unwrap().into_path());
    let mut count = 0;
    for page in
        pages.chain([checkout.join("README.md")]).filter(|it| it.extension() == Some("md".as_ref()))
    {
        let text = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
        let blocks = text.split("```").filter_map(|block| block.strip_prefix("sh\n"));
        let is_own = |line: &&str| line.starts_with(concat!(env!("CARGO_PKG_NAME"), " "));
        count += blocks.flat_map(str::lines).filter(is_own).map(assert_parses).count();
    }
    assert!(count > 5, "{count}");
}
