//! The time that the leader puts in the log. Keys expire by it, so one wrong clock must not set it.

use std::time::Instant;

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::greeting::greet;
use crate::clock::{TOLERANCE_MS, correction};
use crate::node::Node;

/// This node's time, compared with the other voters' once a term and whenever it has jumped.
pub async fn stamp(node: &Node) -> u64 {
    loop {
        let term = node.status.borrow().term;
        if let Some(now) = node.clock.checked_now(term) {
            return now;
        }
        let start = (Instant::now(), (node.clock.wall)());
        let correction_ms = Box::pin(compare(node, start)).await;
        if let Some(correction_ms) = correction_ms.filter(|&ms| ms != 0) {
            tracing::warn!(
                correction_ms,
                "this node's clock is wrong; using the other voters' time"
            );
        }
        node.clock.record(term, start, correction_ms);
    }
}

async fn compare(node: &Node, (asked, asked_ms): (Instant, u64)) -> Option<i64> {
    let mut others = node.members.list();
    others.retain(|member| member.voter && member.id.0 != node.id);
    let greetings = others.iter().map(|member| greet(node, &member.address));
    let (mut answers, mut offsets) = (FuturesUnordered::from_iter(greetings), vec![0]);
    loop {
        if let Some(correction_ms) = correction(&mut offsets, others.len() + 1) {
            return Some(correction_ms);
        }
        let Ok(answer) = answers.next().await? else {
            continue;
        };
        // It read its clock at some moment of the call. One that tells no time agrees.
        let answered_ms = asked_ms + asked.elapsed().as_millis() as u64;
        let theirs = answer.time_ms.unwrap_or(asked_ms);
        let offset = theirs.wrapping_sub(theirs.clamp(asked_ms, answered_ms)) as i64;
        offsets.push(if offset.unsigned_abs() > TOLERANCE_MS {
            offset
        } else {
            0
        });
    }
}
