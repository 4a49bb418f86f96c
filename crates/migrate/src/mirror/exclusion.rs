//! Keeps a second mirror out: two would pass each other's messages round for ever.
//!
//! A mirror subscribes to a channel and then counts its subscribers. Of two that race, at least
//! one sees the other. The claim writes nothing, and ends with the connection that carries messages.

use std::time::Duration;

use crate::Error;
use crate::connection::Connection;
use crate::reply::Reply;

const ALL_MIRRORS: &str = "belfry:mirror";
const PAUSE: Duration = Duration::from_millis(20);
const MOST_PAUSES: usize = 100;

/// Also waits for the server to drop this mirror's earlier connection, whose last publishes would
/// look like those of others. One that stays was cut off, and has nothing left to publish.
pub(super) async fn claim(connection: &mut Connection, id: u64) -> Result<(), Error> {
    let this_mirror = format!("{ALL_MIRRORS}:{id:016x}");
    let (this, all) = (this_mirror.as_bytes(), ALL_MIRRORS.as_bytes());
    connection.call(&[b"SUBSCRIBE", this]).await?;
    connection.call(&[b"SUBSCRIBE", all]).await?;
    let command: &[&[u8]] = &[b"PUBSUB", b"NUMSUB", all, this];
    for _ in 0..MOST_PAUSES {
        let counts = connection.query(command, |reply| {
            let [all, this] = reply.named([ALL_MIRRORS, &this_mirror])?;
            all.integer().zip(this.integer())
        });
        match counts.await? {
            (all, this) if all > this => {
                return Err(Error::OtherMirror(connection.address.clone()));
            }
            (_, ..=1) => break,
            _ => tokio::time::sleep(PAUSE).await,
        }
    }
    Ok(())
}
