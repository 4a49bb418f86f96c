//! Keeps a second mirror out: two would pass each other's messages round for ever.
//!
//! A mirror subscribes to a channel and then counts its subscribers. Of two that race, at least
//! one sees the other. The claim writes nothing, and ends with the connection that carries messages.

use crate::Error;
use crate::connection::Connection;
use crate::reply::Reply;

const ALL_MIRRORS: &str = "belfry:mirror";

pub(super) async fn claim(connection: &mut Connection, id: u64) -> Result<(), Error> {
    // The server may not know yet that this mirror's earlier connections have ended.
    let this_mirror = format!("{ALL_MIRRORS}:{id:016x}");
    let (this, all) = (this_mirror.as_bytes(), ALL_MIRRORS.as_bytes());
    connection.call(&[b"SUBSCRIBE", this]).await?;
    connection.call(&[b"SUBSCRIBE", all]).await?;
    let command: &[&[u8]] = &[b"PUBSUB", b"NUMSUB", all, this];
    let counts = connection.query(command, |reply| {
        let [all, this] = reply.named([ALL_MIRRORS, &this_mirror])?;
        all.integer().zip(this.integer())
    });
    match counts.await? {
        (all, this) if all > this => Err(Error::OtherMirror(connection.address.clone())),
        _ => Ok(()),
    }
}
