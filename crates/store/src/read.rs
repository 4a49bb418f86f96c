//! Answering a batch that does not write from a view, without the log.

use belfry_broker::run_long;
use belfry_keyspace::{Call, View};

use crate::batch::{Batch, Outcome};
use crate::keys::Keys;
use crate::steps::{Step, Steps};

/// Listing this many keys takes milliseconds.
const MANY_KEYS: usize = 50_000;

/// Returns whether the replies [are settled](belfry_keyspace::Reader::is_settled).
pub(crate) fn read_batch(
    keys: &Keys,
    view: &View,
    batch: &Batch<'_>,
    mut call: Call,
    outcome: &mut Outcome,
) -> bool {
    let mut steps = Steps::new(batch.remaining(), batch.is_bare_transaction());
    let mut is_settled = true;
    while let Some(step) = steps.next(&outcome.answer) {
        match step {
            Step::Key(command) => {
                let visible = |key: &[u8]| outcome.visible.as_ref().is_none_or(|shows| shows(key));
                let is_long = command.lists_keys() && view.entries(call.db).len() > MANY_KEYS;
                let read = || view.read(call, command, &steps.args, &visible, &mut outcome.answer);
                is_settled &= run_long(is_long, read);
            }
            Step::Script(command) => {
                let user = batch.script_user.as_ref().expect("`add_script` names one");
                let (result, settled) = keys.read_script(command, &steps.args, view, call, user);
                outcome.script(result, false);
                is_settled &= settled;
            }
            Step::Publish(_) => outcome.answer.null(),
            Step::Multi => outcome.answer.ok(),
            Step::Select(db) => call.db = db.unwrap_or(call.db),
            Step::Watch => drop(outcome.watch(view, call.db, &steps.args[1..])),
            Step::Exec | Step::IfChanged | Step::Unwatch | Step::NotifyFlags(_) | Step::Unknown => {
            }
        }
    }
    (outcome.unrun, outcome.db, outcome.revision) = (steps.left(), call.db, view.revision());
    is_settled
}
