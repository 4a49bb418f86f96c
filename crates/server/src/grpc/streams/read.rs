//! `Read`.

use std::future::pending;
use std::sync::Arc;

use belfry_keyspace::{Reader, Stream, StreamId};
use belfry_proto::v1::{ReadRequest, ReadResponse};
use belfry_store::{Reads, StreamWait, of_a_read};
use prost::Message;
use tonic::Status;

use super::calls::{Responses, parse_id, respond, send};
use super::entries::Page;
use crate::grpc::caller::Caller;
use crate::grpc::key_client::{Client, database};
use crate::grpc::status::unavailable;
use crate::node::Node;

pub(super) async fn open(
    node: &Arc<Node>,
    caller: Caller,
    request: ReadRequest,
) -> Result<Responses, Status> {
    let ReadRequest { key, follow, .. } = request;
    let look = |db: &mut Reader| Ok(db.stream(&key)?.map_or(StreamId::MIN, Stream::last_id));
    let client = Client::of(node, caller, request.db)?;
    let (last, _) = client.read(&key, false, look).await?;
    let mut after = match request.after.as_str() {
        "" => StreamId::MIN,
        "$" => last,
        id => parse_id(id.as_bytes())?,
    };
    let (db, own) = (database(request.db)?, Arc::clone(node));
    Ok(respond(node, async move |out| {
        let confirmation = ReadResponse {
            entries: Vec::new(),
            after: after.to_string(),
        };
        send(&out, confirmation.encode_to_vec()).await?;
        let mut count = Page::FIRST_COUNT;
        while follow || after < last {
            let (most, id) = (count.to_string(), after.to_string());
            let options = ["XREAD", "BLOCK", "0", "COUNT", &most, "STREAMS"].map(str::as_bytes);
            let words = [&options[..], &[&key, id.as_bytes()]].concat();
            let mut read = StreamWait::new(&words).expect("a blocking read");
            let stop = async {
                if follow {
                    pending().await
                }
            };
            let outcome = own
                .keys
                .block(db, &mut read, Default::default(), Reads::CaughtUp, stop);
            let outcome = outcome.await;
            let Some(outcome) = outcome.map_err(of_a_read).map_err(unavailable)? else {
                break;
            };
            let page = Page::of(&outcome.answer, |_| 0)?;
            drop(outcome);
            (count, after) = (
                page.next_count(Page::USUAL_BYTES),
                page.ids.last().copied().unwrap_or(after),
            );
            for response in page.responses {
                send(&out, response).await?;
            }
        }
        Ok(())
    }))
}
