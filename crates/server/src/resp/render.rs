//! The keyspace's typed replies, in RESP.

use belfry_keyspace::{Answer, Cursor, Reply};
use belfry_resp::{Protocol, Replies};

use super::error::keyspace_error;

/// Writes the value at `cursor`, with its elements.
pub(super) fn render(answer: &Answer, cursor: &mut Cursor, out: &mut Replies) {
    let Some(reply) = answer.read(cursor) else {
        return;
    };
    let elements = match reply {
        Reply::Ok => return out.ok(),
        Reply::Status(word) => return out.simple(word),
        Reply::Integer(value) => return out.integer(value),
        Reply::Data(data) => return out.bulk(data),
        Reply::Null => return out.null(),
        Reply::Error(error) => return out.error(keyspace_error(error)),
        Reply::Pairs(pairs) if out.protocol == Protocol::Resp3 => {
            out.array(pairs);
            for _ in 0..pairs {
                out.array(2);
                render(answer, cursor, out);
                render(answer, cursor, out);
            }
            return;
        }
        Reply::Pairs(pairs) => {
            out.array(pairs * 2);
            pairs * 2
        }
        Reply::Map(pairs) => {
            out.map(pairs);
            pairs * 2
        }
        Reply::Array(elements) => {
            out.array(elements);
            elements
        }
    };
    (0..elements).for_each(|_| render(answer, cursor, out));
}
