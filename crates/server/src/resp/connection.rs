//! One client's task. It reads commands, makes the writes that its flusher leaves to it, and holds no
//! buffer while it is idle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use belfry_broker::{CloseReason, Outbox};
use belfry_net::Stream;
use bytes::BufMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;
use tokio_util::io::poll_read_buf;

use super::error::{Failure, Outcome};
use super::session::{Session, hold_input};
use super::submit::HangUp;
use super::turn::{LONG_TURN_BYTES as READ_BYTES, Turn};
use super::writer::Socket;
use crate::flusher::Flusher;
use crate::node::BUSY_BYTES;
use crate::permit::ConnectionPermit;
use crate::topology::ClientRoute;

/// Enough to hold the start of a command, up to its last argument.
const HEADER_BYTES: usize = 1024;
/// How many times what has arrived of a large argument is set aside for the rest.
const LARGE_GROWTH: usize = 16;
/// A closing connection's input is discarded until it pauses this long.
const LINGER_PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    static READ_BUFFER: RefCell<Box<[u8]>> = RefCell::new(vec![0; READ_BYTES].into());
}

/// What a connection's reading and writing share. An idle task keeps one reference to it in place of
/// several.
struct Connection {
    permit: ConnectionPermit,
    outbox: Arc<Outbox>,
    socket: Arc<Socket>,
}

// Not an `async fn`, which would keep a second copy of each argument in every connection's task.
pub(super) fn serve(
    permit: ConnectionPermit,
    stream: Stream,
    address: SocketAddr,
    flusher: Flusher<Socket>,
    cluster_route: Option<Box<ClientRoute>>,
) -> impl Future<Output = ()> {
    let mut session = Box::new(Session::new(Arc::clone(permit.node()), address));
    session.cluster_route = cluster_route;
    let outbox = Arc::clone(session.outbox());
    let socket = Socket::new(stream, &outbox, flusher);
    let connection = Connection {
        permit,
        outbox,
        socket,
    };
    async move {
        let reason = {
            let (connection, mut is_writable) = (&connection, true);
            let mut reading = pin!(read_commands(connection, &mut session));
            // Writing comes first, so that a session that waits for room sees each write.
            poll_fn(move |context| {
                let Connection { outbox, socket, .. } = connection;
                if is_writable && let Poll::Ready(reason) = outbox.poll_closed(context) {
                    return Poll::Ready(reason);
                }
                if is_writable {
                    match socket.poll_write(outbox, context) {
                        Poll::Pending => {}
                        Poll::Ready(Ok(())) => return Poll::Ready(CloseReason::Ended),
                        // A client that has sent its commands and closed still gets them run.
                        Poll::Ready(Err(_)) => {
                            is_writable = false;
                            outbox.close(CloseReason::Gone);
                        }
                    }
                }
                reading.as_mut().poll(context).map(|()| CloseReason::Ended)
            })
            .await
        };
        drop(session);
        connection.outbox.close(reason);
        connection.outbox.release_all_places();
        let patience = connection.permit.node().settings.keepalive;
        let _ = Box::pin(timeout(
            patience,
            finish(&connection.socket, &connection.outbox),
        ))
        .await;
    }
}

/// Returns when the client has stopped sending, or must.
#[expect(clippy::manual_async_fn, reason = "as for `serve`")]
fn read_commands(connection: &Connection, session: &mut Session) -> impl Future<Output = ()> {
    async move {
        let mut input = Vec::new();
        loop {
            // A flood over many channels gives each subscriber little, so what has arrived
            // meanwhile is worth delivering before they write.
            let mut read = match session.turn.room() {
                room @ 1.. if session.is_scattering => READ_BUFFER.with_borrow_mut(|buffer| {
                    let read =
                        (connection.socket.stream.lock()).read_if_arrived(&mut buffer[..room]);
                    input.extend_from_slice(&buffer[..read]);
                    read
                }),
                _ => 0,
            };
            if read == 0 {
                for _ in 0..session.turn.end() {
                    tokio::task::yield_now().await;
                }
                read = poll_fn(|context| {
                    let stream = &mut connection.socket.stream.lock();
                    poll_input(stream, context, session, &mut input)
                })
                .await;
            }
            session.turn.add(read);
            // Boxed, so that only connections at work pay for the state of a running command.
            if read == 0
                || Box::pin(run_input(connection, session, &mut input))
                    .await
                    .is_err()
            {
                session.flush();
                return poll_fn(|context| session.poll_release(context)).await;
            }
        }
    }
}

/// Runs the commands in `input`. While they wait, it reads on: that notices a hang-up, and what
/// arrives runs together next.
async fn run_input(connection: &Connection, session: &mut Session, input: &mut Vec<u8>) -> Outcome {
    let (stream, node) = (&connection.socket.stream, connection.permit.node());
    let hang_up = HangUp::default();
    loop {
        let room = if session.user().is_ok() {
            READ_BYTES
        } else {
            0
        };
        let (mut ahead, mut holding) = (Vec::new(), None);
        {
            let mut running = pin!(session.run(input, &hang_up));
            let mut read_ahead = |context: &mut Context<'_>| {
                while ahead.len() < room && !hang_up.has_happened.load(Relaxed) {
                    let take = |bytes: &[u8]| ahead.extend_from_slice(bytes);
                    match poll_read(&mut stream.lock(), context, take) {
                        Poll::Pending => break,
                        Poll::Ready(0) => {
                            hang_up.has_happened.store(true, Relaxed);
                            context.waker().wake_by_ref();
                        }
                        Poll::Ready(_) => holding
                            .get_or_insert_with(|| hold_input(node, &connection.outbox))
                            .set(ahead.capacity()),
                    }
                }
            };
            let mut has_waited = false;
            poll_fn(|context| {
                // Reading comes first, so that nothing is taken for a client that has just gone.
                if has_waited {
                    read_ahead(context);
                }
                let ran = running.as_mut().poll(context);
                if ran.is_pending() && !std::mem::replace(&mut has_waited, true) {
                    read_ahead(context);
                }
                ran
            })
            .await?;
        }
        match (ahead.is_empty(), hang_up.has_happened.load(Relaxed)) {
            (true, true) => return Err(Failure::Stop),
            (true, false) => return Ok(()),
            (false, _) if input.is_empty() => *input = ahead,
            (false, _) => input.extend_from_slice(&ahead),
        }
    }
}

/// Adds to `input`, and gives the number of bytes: 0 once the connection has ended, or must.
fn poll_input(
    stream: &mut Stream,
    context: &mut Context<'_>,
    session: &mut Session,
    input: &mut Vec<u8>,
) -> Poll<usize> {
    let _ = session.poll_release(context);
    if session.poll_auth_deadline(context).is_ready() {
        return Poll::Ready(0);
    }
    match session.parser.awaited(input) {
        argument if argument.len() >= READ_BYTES => {
            poll_read_large(stream, context, input, argument.end)
        }
        _ if session.turn.was_busy() && input.len() < BUSY_BYTES => {
            poll_read_flood(stream, context, input)
        }
        _ => poll_read(stream, context, |bytes| input.extend_from_slice(bytes)),
    }
}

/// Hands one read's bytes to `take`, and gives their number: 0 once the connection has ended.
fn poll_read(
    stream: &mut Stream,
    context: &mut Context<'_>,
    take: impl FnOnce(&[u8]),
) -> Poll<usize> {
    READ_BUFFER.with_borrow_mut(|buffer| {
        let mut buffer = ReadBuf::new(&mut buffer[..Turn::max_read()]);
        if ready!(Pin::new(stream).poll_read(context, &mut buffer)).is_err() {
            return Poll::Ready(0);
        }
        take(buffer.filled());
        Poll::Ready(buffer.filled().len())
    })
}

/// Reads straight into `input`, which saves a copy if much has arrived.
fn poll_read_flood(
    stream: &mut Stream,
    context: &mut Context<'_>,
    input: &mut Vec<u8>,
) -> Poll<usize> {
    let (capacity, most) = (input.capacity(), Turn::max_read());
    input.reserve_exact(most);
    let read = poll_read_buf(Pin::new(stream), context, &mut input.limit(most));
    if input.len() < most / 4 {
        input.shrink_to(capacity);
    }
    read.map(Result::unwrap_or_default)
}

/// Reads a large argument straight into `input`, which it will bring to `length`. The buffer grows
/// with what has arrived, since the length is only the client's word.
fn poll_read_large(
    stream: &mut Stream,
    context: &mut Context<'_>,
    input: &mut Vec<u8>,
    length: usize,
) -> Poll<usize> {
    // Going a little past the end shows whether the next command is large too.
    let wanted = length + HEADER_BYTES - input.len();
    if input.capacity() - input.len() < wanted.min(input.len()) {
        input.reserve(wanted.min(input.len() * LARGE_GROWTH));
    }
    poll_read_buf(Pin::new(stream), context, &mut input.limit(wanted))
        .map(Result::unwrap_or_default)
}

/// Writes what is left. Closing a socket with unread input resets it, which could cost the client
/// our last words, so input is read away first.
async fn finish(socket: &Arc<Socket>, outbox: &Outbox) -> io::Result<()> {
    poll_fn(|context| match outbox.poll_discarded(context) {
        Poll::Ready(()) => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        Poll::Pending => socket.poll_write(outbox, context),
    })
    .await?;
    poll_fn(|context| Pin::new(&mut *socket.stream.lock()).poll_shutdown(context)).await?;
    while let Ok(1..) = timeout(
        LINGER_PAUSE,
        poll_fn(|context| poll_read(&mut socket.stream.lock(), context, |_| ())),
    )
    .await
    {}
    Ok(())
}
