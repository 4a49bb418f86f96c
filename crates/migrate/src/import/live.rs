//! Walks the keys of a running server, or of each primary of a cluster.

use std::sync::Arc;

use belfry_resp::Value;

use super::feed::Feed;
use super::reader::{Features, Reader};
use crate::connection::{Connection, Pipeline};
use crate::reply::Reply;
use crate::topology::{Info, Topology};
use crate::{Endpoint, Error};

pub(super) async fn read(
    source: &Endpoint,
    only_db: Option<u32>,
    belfry: &Info,
    mut feed: Feed,
) -> Result<(), Error> {
    let (topology, info) = read_topology(source).await?;
    if info.get("run_id") == belfry.get("run_id") {
        return Err(Error::SameServer(topology.shards[0].clone()));
    }
    let mut shards = Vec::new();
    for address in &topology.shards {
        let info = Info::read(&mut Connection::open_at(source, address).await?).await?;
        let databases = info
            .databases()
            .filter(|(db, _)| only_db.is_none_or(|only| only == *db));
        shards.push((address, databases.collect::<Vec<_>>()));
    }
    let total = shards
        .iter()
        .flat_map(|(_, databases)| databases)
        .map(|(_, keys)| keys)
        .sum();
    feed.context.report.lock().total = Some(total);
    let libraries = info
        .get("number_of_libraries")
        .and_then(|count| count.parse().ok());
    feed.context
        .report
        .lock()
        .leave_out_functions(libraries.unwrap_or(0));

    for (address, databases) in shards {
        let mut connection = Connection::open_at(source, address).await?;
        let features = Features::probe(&mut connection).await?;
        let mut reader = Reader::new(connection, features, Arc::clone(&feed.context));
        for (db, _) in databases {
            scan(&mut reader, db, &mut feed).await?;
        }
    }
    feed.flush().await;
    // A key that moved from a later shard to an earlier one was seen on neither.
    if topology.is_cluster && read_topology(source).await?.0.slots != topology.slots {
        return Err(Error::Resharded);
    }
    Ok(())
}

async fn read_topology(source: &Endpoint) -> Result<(Topology, Info), Error> {
    let mut connection = Connection::open(source).await?;
    let info = Info::read(&mut connection).await?;
    Ok((Topology::read(&mut connection, &info).await?, info))
}

async fn scan(reader: &mut Reader, db: u32, feed: &mut Feed) -> Result<(), Error> {
    // The databases come in order, and some services have no `SELECT`.
    if db != 0 {
        reader
            .connection
            .run_all(Pipeline::default().select(db))
            .await?;
    }
    let mut cursor = b"0".to_vec();
    loop {
        let count = reader.pace.count.to_string();
        let page = |reply: Value| {
            let [cursor, names] = reply.tuple()?;
            cursor.bytes().zip(names.each(Value::bytes))
        };
        let names;
        (cursor, names) = reader
            .connection
            .query(&[b"SCAN", &cursor, b"COUNT", count.as_bytes()], page)
            .await?;
        reader.read(db, names, feed).await?;
        if cursor == b"0" {
            return Ok(());
        }
    }
}
