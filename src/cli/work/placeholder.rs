//! `{}` in the words of a COMMAND, which stands for the input's path.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, bail};
use bstr::ByteSlice;

const PLACEHOLDER: &str = "{}";
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "fish", "ksh", "zsh"];

pub fn is_in(word: &OsStr) -> bool {
    word.as_bytes().contains_str(PLACEHOLDER)
}

pub fn fill(word: &OsStr, path: &Path) -> OsString {
    OsString::from_vec(word.as_bytes().replace(PLACEHOLDER, path.as_os_str().as_bytes()))
}

/// A word with `{}` may be a script for any interpreter, and no quoting is right for them all. So there,
/// only paths that need none are let through.
pub fn check(words: &[OsString], mut paths: impl Iterator<Item = impl AsRef<Path>>) -> Result<()> {
    let is_plain = |text: &[u8]| {
        text.iter().all(|byte| {
            !byte.is_ascii() || byte.is_ascii_alphanumeric() || b"/._-+=:,@%".contains(byte)
        })
    };
    let is_shell = |word: &OsString| {
        Path::new(word).file_name().is_some_and(|name| SHELLS.iter().any(|&it| name == it))
    };
    let is_flag = |word: &OsString| word.as_bytes().starts_with(b"-");
    let for_shell = words.iter().enumerate().skip_while(|(_, word)| !is_shell(word));
    let mut after_c =
        for_shell.skip_while(|(_, word)| !(is_flag(word) && word.as_bytes().contains(&b'c')));
    let shells_script = after_c.find(|(_, word)| !is_flag(word)).map(|(at, _)| at);
    let is_script = |&(at, word): &(usize, &OsString)| {
        is_in(word) && (Some(at) == shells_script || !is_plain(fill(word, "".as_ref()).as_bytes()))
    };
    if let Some((_, script)) = words.iter().enumerate().find(is_script)
        && let Some(path) = paths.find(|path| !is_plain(path.as_ref().as_os_str().as_bytes()))
    {
        bail!(
            "the path {:?} could be taken for code in {script:?}. Use \"$ALLOT_PATH\" there in \
             place of {PLACEHOLDER}",
            path.as_ref()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_path_is_refused_only_where_it_could_be_code() {
        let passes = |word: &str, path: &str| check(&[word.into()], [path].into_iter()).is_ok();
        assert!(passes("{}", "/$(reboot) 'x'") && passes("--input={}.gz", "/a b"));
        assert!(passes("wc -l < {}", "/in/k=1/日本語-2.txt") && passes("a; b", "/a b"));
        for path in ["/a b", "/a;b", "/$x", "/a\nb", "/'", "/\"", "/`", "/*", "/a\\"] {
            assert!(!passes("wc -l < '{}'", path) && !passes("cat<{}", path), "{path}");
        }
        let runs = |words: &str| {
            check(&Vec::from_iter(words.split(' ').map(Into::into)), ["/a;b"].into_iter()).is_ok()
        };
        assert!(runs("gzip -c {}") && runs("sh -c cat - {}") && !runs("env /bin/bash -ec {}"));
        assert!(!runs("sh -c -- {}") && !runs("sh -ce {}") && !runs("bash -o pipefail -c {}"));
        assert_eq!(fill("{}:{}".as_ref(), "/{}".as_ref()), "/{}:/{}");
    }
}
