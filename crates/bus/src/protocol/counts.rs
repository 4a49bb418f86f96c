//! Delivery counts, kept until their sender confirms them, since an ack can be lost with its link.

use std::collections::VecDeque;

use belfry_proto::peer::BusCounts;

const MAX_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Counts {
    runs: VecDeque<BusCounts>,
    bytes: usize,
}

impl Counts {
    pub fn add(&mut self, first: u64, counts: Vec<u64>) {
        let run = BusCounts { first, counts };
        self.bytes += memory_of(&run);
        self.runs.push_back(run);
        self.forget(0);
    }

    pub fn forget(&mut self, acked: u64) {
        while let Some(run) = self
            .runs
            .pop_front_if(|run| run.first < acked || self.bytes > MAX_BYTES)
        {
            self.bytes -= memory_of(&run);
        }
    }

    pub fn since(&self, sequence: u64) -> Vec<BusCounts> {
        let first = self.runs.partition_point(|run| run.first < sequence);
        self.runs.range(first..).cloned().collect()
    }
}

fn memory_of(run: &BusCounts) -> usize {
    size_of::<BusCounts>() + size_of_val(run.counts.as_slice())
}
