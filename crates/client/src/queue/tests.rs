use futures_util::{FutureExt, StreamExt};

use super::*;

fn queue() -> Arc<Queue> {
    Arc::new(Queue::new(Ack::Cluster))
}

fn push(queue: &Queue, payload: &[u8]) -> Ticket {
    let pushed = queue.push(b"channel", payload).now_or_never();
    pushed.expect("the queue has room")
}

/// The payloads of the next request, if one is ready.
fn take(requests: &mut Requests) -> Option<Vec<Bytes>> {
    let encoded = requests.next().now_or_never()??.encode_to_vec();
    let request = PublishStreamRequest::decode(encoded.as_slice()).unwrap();
    assert_eq!((request.ack(), request.skip_refused), (Ack::Cluster, true));
    assert!(request.messages.iter().all(|m| m.channel == "channel"));
    Some(request.messages.into_iter().map(|m| m.payload).collect())
}

fn answer(queue: &Queue, messages: usize) -> bool {
    queue.answer(PublishStreamResponse {
        receivers: vec![1; messages],
        refusals: Vec::new(),
    })
}

#[test]
fn a_batch_is_what_piled_up_and_a_large_message_goes_alone() {
    let queue = queue();
    let mut requests = queue.requests(true);
    push(&queue, b"first");
    assert_eq!(take(&mut requests).unwrap(), ["first"]);
    let large = vec![7; BATCH_BYTES];
    for payload in [&b"a"[..], b"", &large, b"b"] {
        push(&queue, payload);
    }
    assert_eq!(take(&mut requests).unwrap(), ["a", ""]);
    assert_eq!(take(&mut requests).unwrap(), [large]);
    assert_eq!(take(&mut requests).unwrap(), ["b"]);
    assert_eq!(take(&mut requests), None);
}

#[test]
fn a_full_queue_holds_callers_back_and_lets_them_in_in_order() {
    let queue = queue();
    let mut requests = queue.requests(true);
    push(&queue, &vec![0; QUEUE_BYTES]);
    take(&mut requests).unwrap();
    let mut early = Box::pin(queue.push(b"channel", b"early"));
    assert!(early.as_mut().now_or_never().is_none());

    assert!(answer(&queue, 1));
    let mut late = Box::pin(queue.push(b"channel", b"late"));
    assert!(late.as_mut().now_or_never().is_none());
    assert!(early.now_or_never().is_some() && late.now_or_never().is_some());
    assert_eq!(take(&mut requests).unwrap(), ["early", "late"]);
}

#[test]
fn only_what_is_known_to_be_unpublished_is_sent_again() {
    let error = Error::Refused("no".into());
    for (unanswered, resent) in [
        (Unanswered::Unpublished, &["a", "b", "c"][..]),
        (Unanswered::OldestRefused(error.clone()), &["b", "c"]),
        (Unanswered::Repeatable(error.clone()), &["a", "b", "c"]),
        (Unanswered::Unknown(error.clone()), &["c"]),
    ] {
        let queue = queue();
        let mut old = queue.requests(true);
        let tickets = [b"a", b"b"].map(|payload| {
            let ticket = push(&queue, payload);
            take(&mut old).unwrap();
            ticket
        });
        push(&queue, b"c");
        queue.end_stream(unanswered);

        assert_eq!(take(&mut old), None);
        let mut new = queue.requests(true);
        let sent: Vec<_> = std::iter::from_fn(|| take(&mut new)).flatten().collect();
        assert_eq!(sent, resent);
        let failed = |ticket: &&Ticket| ticket.outcome.get() == Some(&Err(error.clone()));
        assert_eq!(tickets.iter().filter(failed).count(), 3 - resent.len());
    }
}

#[test]
fn an_answer_that_fits_no_batch_is_rejected() {
    let queue = queue();
    let mut requests = queue.requests(true);
    push(&queue, b"a");
    assert!(!answer(&queue, 1));
    take(&mut requests).unwrap();
    assert!(!answer(&queue, 2));
    assert!(answer(&queue, 1));
}
