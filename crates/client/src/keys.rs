use std::collections::HashMap;
use std::time::Duration;

use belfry_proto::v1::keyspace_client::KeyspaceClient;
use belfry_proto::v1::{
    Condition, DeleteRequest, Field, GetRequest, HashDeleteRequest, HashGetRequest, HashSetRequest,
    SetRequest,
};

use crate::link::Repeat;
use crate::{Bytes, Client, Error, MAX_RESPONSE_BYTES, Transport, owned};

/// A time to live and a condition for a write.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
/// # fn main() { with_node(async |_, client| {
/// use belfry_client::WriteOptions;
/// use std::time::Duration;
///
/// let lease = WriteOptions::new().if_absent().ttl(Duration::from_secs(300));
/// assert!(client.set_with("leader", "worker-7", lease).await?);
/// assert!(!client.set_with("leader", "worker-8", lease).await?);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct WriteOptions {
    pub(crate) ttl_ms: u64,
    pub(crate) condition: Condition,
}

impl WriteOptions {
    /// No expiry and no condition.
    pub fn new() -> Self {
        Self::default()
    }

    /// The key, or the fields written, expire after this long: at least a millisecond.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl_ms = u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX).max(1);
        self
    }

    /// Writes only if the key does not exist, or none of the fields does.
    pub fn if_absent(mut self) -> Self {
        self.condition = Condition::Absent;
        self
    }

    /// Writes only if the key exists, or all of the fields do.
    pub fn if_present(mut self) -> Self {
        self.condition = Condition::Present;
        self
    }
}

/// Keys. Writes are durable when they return, and reads are linearizable.
impl Client {
    /// The same connection, with key calls and watches going to another database (0 to 15).
    #[must_use]
    pub fn db(&self, db: u32) -> Self {
        let link = self.link.clone();
        Self { link, db }
    }

    /// Reads a string.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Bytes>, Error> {
        let request = &GetRequest {
            db: self.db,
            key: owned(key),
            local: false,
        };
        let call = |node| async { keyspace(node).get(request.clone()).await };
        Ok(self.link.call(Repeat::Harmless, call).await?.value)
    }

    /// Writes a string, replacing whatever the key held.
    pub async fn set(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Result<(), Error> {
        let written = self.set_with(key, value, WriteOptions::new());
        written.await.map(drop)
    }

    /// Like [`Client::set`], with options. Returns false if the condition did not hold.
    pub async fn set_with(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: WriteOptions,
    ) -> Result<bool, Error> {
        let request = &SetRequest {
            db: self.db,
            key: owned(key),
            value: owned(value),
            ttl_ms: options.ttl_ms,
            condition: options.condition.into(),
        };
        let call = |node| async { keyspace(node).set(request.clone()).await };
        Ok(self.link.call(Repeat::Never, call).await?.written)
    }

    /// Removes keys of any type, atomically. Returns how many existed.
    pub async fn delete(&self, keys: impl IntoIterator<Item: AsRef<[u8]>>) -> Result<u64, Error> {
        let request = &DeleteRequest {
            db: self.db,
            keys: keys.into_iter().map(owned).collect(),
        };
        let call = |node| async { keyspace(node).delete(request.clone()).await };
        Ok(self.link.call(Repeat::Never, call).await?.deleted)
    }

    /// Reads one field of a hash.
    pub async fn hash_get(
        &self,
        key: impl AsRef<[u8]>,
        field: impl AsRef<[u8]>,
    ) -> Result<Option<Bytes>, Error> {
        let mut found = self.read_fields(owned(key), vec![owned(field)]).await?;
        Ok(found.pop().map(|field| field.value))
    }

    /// Reads a whole hash. It is empty if there is no such key.
    pub async fn hash_get_all(
        &self,
        key: impl AsRef<[u8]>,
    ) -> Result<HashMap<Bytes, Bytes>, Error> {
        let fields = self.read_fields(owned(key), Vec::new()).await?.into_iter();
        Ok(fields.map(|field| (field.name, field.value)).collect())
    }

    /// Writes fields of a hash, atomically.
    pub async fn hash_set(
        &self,
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<(), Error> {
        let written = self.hash_set_with(key, fields, WriteOptions::new());
        written.await.map(drop)
    }

    /// Like [`Client::hash_set`], with options. Returns false if the condition did not hold.
    pub async fn hash_set_with(
        &self,
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        options: WriteOptions,
    ) -> Result<bool, Error> {
        let field = |(name, value)| Field {
            name: owned(name),
            value: owned(value),
        };
        let request = &HashSetRequest {
            db: self.db,
            key: owned(key),
            fields: fields.into_iter().map(field).collect(),
            ttl_ms: options.ttl_ms,
            condition: options.condition.into(),
        };
        let call = |node| async { keyspace(node).hash_set(request.clone()).await };
        Ok(self.link.call(Repeat::Never, call).await?.written)
    }

    /// Removes fields of a hash, atomically. Returns how many existed.
    pub async fn hash_delete(
        &self,
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item: AsRef<[u8]>>,
    ) -> Result<u64, Error> {
        let request = &HashDeleteRequest {
            db: self.db,
            key: owned(key),
            fields: fields.into_iter().map(owned).collect(),
        };
        let call = |node| async { keyspace(node).hash_delete(request.clone()).await };
        Ok(self.link.call(Repeat::Never, call).await?.deleted)
    }

    async fn read_fields(&self, key: Bytes, fields: Vec<Bytes>) -> Result<Vec<Field>, Error> {
        let request = &HashGetRequest {
            db: self.db,
            key,
            fields,
            local: false,
        };
        let call = |node| async { keyspace(node).hash_get(request.clone()).await };
        Ok(self.link.call(Repeat::Harmless, call).await?.fields)
    }
}

pub(crate) fn keyspace(node: Transport) -> KeyspaceClient<Transport> {
    KeyspaceClient::new(node).max_decoding_message_size(MAX_RESPONSE_BYTES as usize)
}
