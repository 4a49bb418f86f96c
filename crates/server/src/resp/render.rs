//! The keyspace's typed replies, in RESP.

use belfry_broker::run_long;
use belfry_keyspace::{Answer, Cursor, Reply, StreamEntry, StreamId};
use belfry_resp::{Protocol, Replies};

use super::error::keyspace_error;

/// Writing this many elements, or several of an answer this large, takes about a millisecond.
const MANY_ELEMENTS: usize = 50_000;
const LARGE_ANSWER: usize = 8 << 20;

/// Writes the value at `cursor`, with its elements.
pub(super) fn render(answer: &Answer, cursor: &mut Cursor, out: &mut Replies) {
    let Some(reply) = answer.read(cursor) else {
        return;
    };
    let elements = match reply {
        Reply::Ok => return out.ok(),
        Reply::Status(word) => return out.simple(word),
        Reply::Integer(value) => return out.integer(value),
        Reply::Double(value) => return out.double(value),
        Reply::Data(data) => return out.bulk(data),
        Reply::Null => return out.null(),
        Reply::Error(error) => return out.error(keyspace_error(error)),
        Reply::NullArray => return out.null_array(),
        Reply::Id(id) => return render_id(id, out),
        Reply::Entry(entry) => return render_entry(entry, out),
        Reply::Pairs(pairs) if out.protocol == Protocol::Resp3 => {
            return render_nested_pairs(pairs, answer, cursor, out);
        }
        Reply::Streams(pairs) if out.protocol == Protocol::Resp2 => {
            return render_nested_pairs(pairs, answer, cursor, out);
        }
        Reply::Pairs(pairs) => {
            out.array(pairs * 2);
            pairs * 2
        }
        Reply::Map(pairs) | Reply::Streams(pairs) => {
            out.map(pairs);
            pairs * 2
        }
        Reply::Set(elements) => {
            out.set(elements);
            elements
        }
        Reply::Array(elements) => {
            out.array(elements);
            elements
        }
    };
    for_each(elements, answer, || render(answer, cursor, out));
}

#[inline]
fn for_each(elements: usize, answer: &Answer, mut render_one: impl FnMut()) {
    let is_long = elements > MANY_ELEMENTS || elements > 2 && answer.size() > LARGE_ANSWER;
    run_long(is_long, || (0..elements).for_each(|_| render_one()));
}

fn render_nested_pairs(pairs: usize, answer: &Answer, cursor: &mut Cursor, out: &mut Replies) {
    out.array(pairs);
    for_each(pairs, answer, || {
        out.array(2);
        render(answer, cursor, out);
        render(answer, cursor, out);
    });
}

fn render_id(id: StreamId, out: &mut Replies) {
    out.bulk(id.text(&mut [0; StreamId::TEXT_BYTES]));
}

fn render_entry(entry: StreamEntry, out: &mut Replies) {
    out.array(if entry.delivery.is_some() { 4 } else { 2 });
    render_id(entry.id, out);
    out.bulk_array(entry.fields());
    if let Some((idle_ms, deliveries)) = entry.delivery {
        out.integer(idle_ms as i64);
        out.integer(deliveries as i64);
    }
}
