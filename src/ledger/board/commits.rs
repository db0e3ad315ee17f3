//! A board's commits, in the order in which they were made.
//!
//! The list only grows, so a position in it can serve as a reader's cursor. Outputs are packed into
//! blocks that never change once they are full, and a snapshot shares those instead of copying
//! them.

use allot_proto::internal::OutputBlock;
use bytes::Bytes;

use super::Grant;

const OUTPUTS_PER_BLOCK: usize = 64;

#[derive(Default)]
pub(crate) struct Commits {
    pub grants: Vec<Grant>,
    full_blocks: Vec<OutputBlock>,
    last_outputs: Vec<Bytes>,
}

impl Commits {
    pub fn push(&mut self, grant: Grant, output: Bytes) {
        self.grants.push(grant);
        self.last_outputs.push(output);
        if self.last_outputs.len() == OUTPUTS_PER_BLOCK {
            self.full_blocks.push(pack(&self.last_outputs));
            self.last_outputs.clear();
        }
    }

    pub fn len(&self) -> usize {
        self.grants.len()
    }

    pub fn from(&self, cursor: usize) -> impl Iterator<Item = (Grant, Bytes)> {
        let blocks = self.full_blocks[cursor / OUTPUTS_PER_BLOCK..].iter();
        let outputs = blocks.flat_map(unpack).chain(self.last_outputs.iter().cloned());
        self.grants[cursor..].iter().copied().zip(outputs.skip(cursor % OUTPUTS_PER_BLOCK))
    }

    pub fn blocks(&self) -> Vec<OutputBlock> {
        self.full_blocks.iter().cloned().chain([pack(&self.last_outputs)]).collect()
    }
}

fn pack(outputs: &[Bytes]) -> OutputBlock {
    let lengths = outputs.iter().map(|output| output.len() as u32).collect();
    OutputBlock { lengths, outputs: outputs.concat().into() }
}

pub(super) fn unpack(block: &OutputBlock) -> impl Iterator<Item = Bytes> {
    let mut rest = block.outputs.clone();
    block.lengths.iter().map(move |&length| rest.split_to(length as usize))
}
