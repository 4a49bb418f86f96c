//! The state of one run that is outside the heap.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use belfry_keyspace::Answer;
use belfry_resp::Protocol;

use crate::Host;

pub(crate) struct Run<'a> {
    pub host: RefCell<&'a mut dyn Host>,
    /// The reply to the last command.
    pub answer: RefCell<&'a mut Answer>,
    /// What `redis.setresp` chose.
    pub protocol: Cell<Protocol>,
    /// The state of `math.random`.
    pub random: Cell<u64>,
    pub instruction_limit: u64,
    /// The name and line of the code that raised the error which ended the script.
    pub error_place: Cell<Option<(Vec<u8>, c_int)>>,
}
