//! A board's commits, in the order in which they were made.
//!
//! The list only grows, so a position in it can serve as a reader's cursor. Commits are packed into
//! blocks that never change once they are full, and a clone shares those instead of copying them.

use std::sync::Arc;

use allot_proto::internal::OutputBlock;
use bytes::Bytes;

use super::Grant;

const COMMITS_PER_BLOCK: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Commits {
    full_blocks: Vec<Arc<Block>>,
    last: Vec<(Grant, Bytes)>,
}

struct Block {
    grants: [Grant; COMMITS_PER_BLOCK],
    outputs: OutputBlock,
}

impl Commits {
    pub fn push(&mut self, grant: Grant, output: Bytes) {
        self.last.push((grant, output));
        if self.last.len() == COMMITS_PER_BLOCK {
            let grants = std::array::from_fn(|index| self.last[index].0);
            self.full_blocks.push(Block { grants, outputs: pack(&self.last) }.into());
            self.last.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.full_blocks.len() * COMMITS_PER_BLOCK + self.last.len()
    }

    pub fn grants(&self) -> impl Iterator<Item = Grant> {
        let packed = self.full_blocks.iter().flat_map(|block| &block.grants);
        packed.chain(self.last.iter().map(|(grant, _)| grant)).copied()
    }

    pub fn from(&self, cursor: usize) -> impl Iterator<Item = (Grant, Bytes)> {
        let blocks = self.full_blocks[cursor / COMMITS_PER_BLOCK..].iter();
        let packed =
            blocks.flat_map(|block| block.grants.iter().copied().zip(unpack(&block.outputs)));
        packed.chain(self.last.iter().cloned()).skip(cursor % COMMITS_PER_BLOCK)
    }

    pub fn output_blocks(&self) -> Vec<OutputBlock> {
        let packed = self.full_blocks.iter().map(|block| block.outputs.clone());
        packed.chain([pack(&self.last)]).collect()
    }
}

fn pack(commits: &[(Grant, Bytes)]) -> OutputBlock {
    let outputs = Vec::from_iter(commits.iter().map(|(_, output)| &output[..]));
    let lengths = outputs.iter().map(|output| output.len() as u32).collect();
    OutputBlock { lengths, outputs: outputs.concat().into() }
}

pub(super) fn unpack(block: &OutputBlock) -> impl Iterator<Item = Bytes> {
    let mut rest = block.outputs.clone();
    block.lengths.iter().map(move |&length| rest.split_to(length as usize))
}
