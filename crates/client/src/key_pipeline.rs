use belfry_proto::v1::{Operation, OperationKind, OperationResult, PipelineRequest};
use tonic::Status;

use crate::keys::keyspace;
use crate::link::Repeat;
use crate::{Bytes, Client, Error, WriteOptions, owned};

/// Key operations that run in order, for about the price of one call. They are no transaction.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
/// # fn main() { with_node(async |_, client| {
/// let mut pipeline = belfry_client::KeyPipeline::new();
/// pipeline.set("a", "1", Default::default()).get("a").get("missing");
/// let results = client.run(pipeline).await?;
/// assert_eq!(results[1..], [Ok(Some("1".into())), Ok(None)]);
/// # Ok(()) }) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct KeyPipeline {
    operations: Vec<Operation>,
}

impl KeyPipeline {
    /// One with no operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a string.
    pub fn get(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(OperationKind::Get, key, [], [], WriteOptions::new())
    }

    /// Writes a string.
    pub fn set(
        &mut self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: WriteOptions,
    ) -> &mut Self {
        self.add(OperationKind::Set, key, [], value, options)
    }

    /// Removes a key of any type.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) -> &mut Self {
        self.add(OperationKind::Delete, key, [], [], WriteOptions::new())
    }

    /// Reads a field of a hash.
    pub fn hash_get(&mut self, key: impl AsRef<[u8]>, field: impl AsRef<[u8]>) -> &mut Self {
        self.add(OperationKind::HashGet, key, field, [], WriteOptions::new())
    }

    /// Writes a field of a hash.
    pub fn hash_set(
        &mut self,
        key: impl AsRef<[u8]>,
        field: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: WriteOptions,
    ) -> &mut Self {
        self.add(OperationKind::HashSet, key, field, value, options)
    }

    /// Removes a field of a hash.
    pub fn hash_delete(&mut self, key: impl AsRef<[u8]>, field: impl AsRef<[u8]>) -> &mut Self {
        self.add(
            OperationKind::HashDelete,
            key,
            field,
            [],
            WriteOptions::new(),
        )
    }

    fn add(
        &mut self,
        kind: OperationKind,
        key: impl AsRef<[u8]>,
        field: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        options: WriteOptions,
    ) -> &mut Self {
        self.operations.push(Operation {
            kind: kind.into(),
            key: owned(key),
            field: owned(field),
            value: owned(value),
            ttl_ms: options.ttl_ms,
            condition: options.condition.into(),
        });
        self
    }
}

impl Client {
    /// Gives one result for each operation. A read's is the value, if there is one. A write's is
    /// `Some`, and empty, if it changed something.
    pub async fn run(
        &self,
        pipeline: KeyPipeline,
    ) -> Result<Vec<Result<Option<Bytes>, Error>>, Error> {
        let KeyPipeline { operations } = pipeline;
        let reads = |operation: &Operation| {
            matches!(
                operation.kind(),
                OperationKind::Get | OperationKind::HashGet
            )
        };
        let repeat = if operations.iter().all(reads) {
            Repeat::Harmless
        } else {
            Repeat::Never
        };
        let request = &PipelineRequest {
            db: self.db,
            operations,
        };
        let call = |node| async { keyspace(node).pipeline(request.clone()).await };
        let result = |result: OperationResult| match result.error_code {
            0 => Ok(result.hit.then_some(result.value)),
            code => Err(Status::new(code.into(), result.error).into()),
        };
        let response = self.link.call(repeat, call).await?;
        Ok(response.results.into_iter().map(result).collect())
    }
}
