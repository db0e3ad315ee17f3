//! The part of a glob from the first folder or name with a wildcard, which is matched against files
//! and objects alike. As in a shell, hidden names match only if the pattern has a leading dot
//! itself.

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};

const WILDCARDS: &[u8] = b"*?[{\\";

pub(super) struct Pattern {
    pub matcher: GlobMatcher,
    /// The most pieces that a match can have.
    pub depth: usize,
    /// Whether it matches what begins with a dot.
    pub names_hidden: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        let matcher = GlobBuilder::new(text).literal_separator(true).build()?.compile_matcher();
        let depth = if text.contains("**") { usize::MAX } else { text.split('/').count() };
        let is_hidden = |piece: &str| match piece.strip_prefix('{') {
            Some(choices) => choices.split(',').any(|choice| choice.starts_with('.')),
            None => piece.starts_with('.'),
        };
        Ok(Self { matcher, depth, names_hidden: text.split('/').any(is_hidden) })
    }

    pub fn matches(&self, name: &str) -> bool {
        let is_hidden = name.split('/').any(|piece| piece.starts_with('.'));
        (self.names_hidden || !is_hidden) && self.matcher.is_match(name)
    }
}

pub(super) fn first_wildcard(text: &[u8]) -> Option<usize> {
    text.iter().position(|byte| WILDCARDS.contains(byte))
}
