//! Streams that do not fit in memory, under the faults that keys meet.

mod entries;
mod faults;
mod scale;
mod storage;
mod workload;
