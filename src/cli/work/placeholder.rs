//! `{}` in the words of a COMMAND, which stands for the input's path.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, bail};
use bstr::ByteSlice;

const PLACEHOLDER: &str = "{}";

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
    let is_script = |word: &&OsString| is_in(word) && !is_plain(fill(word, "".as_ref()).as_bytes());
    if let Some(script) = words.iter().find(is_script)
        && let Some(path) = paths.find(|path| !is_plain(path.as_ref().as_os_str().as_bytes()))
    {
        bail!(
            "the path {:?} could be taken for code in {script:?}. Use \"$ALLOT_PATH\" there in \
             place of {PLACEHOLDER}, or give {PLACEHOLDER} as a word of its own",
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
        assert_eq!(fill("{}:{}".as_ref(), "/{}".as_ref()), "/{}:/{}");
    }
}
