//! Refuses a listing in which one file has two names, two files have one name, or an output would
//! replace an input. The ledger knows parts only by name, and so could notice none of these.
//! Everything here blocks.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::Input;
use crate::Location;
use crate::outputs::without_marks;

/// Puts them in order of name. A file that was found twice under one name counts once.
pub(super) fn sort(inputs: &mut Vec<Input>) -> Result<()> {
    inputs.par_sort_unstable_by(|one, other| one.name().cmp(other.name()));
    inputs.dedup_by(|one, other| one.name == other.name && one.location() == other.location());
    let Some([one, other]) = inputs.array_windows().find(|[one, other]| one.name() == other.name())
    else {
        return Ok(());
    };
    let advice = match one.name == other.name {
        true => ". Match them with one glob, in quotes, that starts above both",
        false => "",
    };
    bail!("{} and {} would both be named {:?}{advice}", quoted(one), quoted(other), one.name())
}

pub(super) fn check_named_once(inputs: &[Input]) -> Result<()> {
    let mut names = BTreeMap::new();
    for input in inputs {
        if let Some(other) = names.insert(input.location(), &input.name) {
            bail!("{} would count twice, as {other:?} and as {:?}", quoted(input), input.name);
        }
    }
    Ok(())
}

/// For rows that are added up. A file that cannot be reached fails later, with its cause.
pub(super) fn check_links(inputs: &[Input]) -> Result<()> {
    let mut targets = BTreeMap::new();
    for input in inputs {
        let target = input.path().and_then(|path| path.canonicalize().ok());
        if let Some(other) = target.and_then(|target| targets.insert(target, input)) {
            let (link, other) = (input.location(), other.location());
            bail!("a link makes {link} the same file as {other}, which would count twice");
        }
    }
    Ok(())
}

/// For sorted inputs. A local output is checked when it is written, since links may lead it anywhere.
pub(super) fn check_none_is_replaced(
    inputs: &[Input],
    output_dir: Option<&Location>,
) -> Result<()> {
    let Some(Location::Remote(outputs)) = output_dir else { return Ok(()) };
    let is_part = |name: &&str| inputs.binary_search_by(|input| input.name().cmp(name)).is_ok();
    for url in inputs.iter().filter_map(|input| Some(input.object()?.url())) {
        let names = url.below(outputs).map(|name| [Some(name), without_marks(name)]);
        if let Some(name) = names.into_iter().flatten().flatten().find(is_part) {
            bail!(
                "the output of {name:?} would replace the input {url}. Give the outputs a folder of their own"
            );
        }
    }
    Ok(())
}

fn quoted(input: &Input) -> String {
    format!("{:?}", input.location().to_string())
}
