//! The `Keyspace` service. Its writes are the Redis commands that they resemble.

use std::sync::Arc;

use belfry_keyspace::Reader;
use belfry_proto::encoded::Bounded;
use belfry_proto::encoded::keyspace_server::Keyspace;
use belfry_proto::v1::{
    DeleteRequest, DeleteResponse, Field, GetRequest, GetResponse, HashDeleteRequest,
    HashDeleteResponse, HashGetRequest, HashGetResponse, HashSetRequest, HashSetResponse,
    PipelineRequest, PipelineResponse, SetRequest, SetResponse, WatchRequest,
};
use bytes::Bytes;
use tonic::{Request, Response, Status};

use super::caller::Caller;
use super::key_client::{Client, expires_at, options, with_names};
use super::status::within_bounds;
use super::{key_pipeline, watch};
use crate::node::Node;

pub(super) struct Service(pub Arc<Node>);

type Answered<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Keyspace for Service {
    type WatchStream = watch::Responses;

    async fn get(&self, request: Request<GetRequest>) -> Answered<GetResponse> {
        let caller = Caller::of(&request)?;
        let GetRequest { db, key, local } = request.get_ref();
        let client = Client::of(&self.0, caller, *db)?;
        let look = |db: &mut Reader| {
            let Some(entry) = db.entry(key) else {
                return Ok((None, None));
            };
            let value = entry.value.text()?.bytes().into_owned();
            Ok((Some(value.into()), expires_at(entry.deadline)))
        };
        let ((value, expires_at_ms), revision) = client.read(key, *local, look).await?;
        Ok(Response::new(GetResponse {
            value,
            expires_at_ms,
            revision,
            history: watch::history(&self.0),
        }))
    }

    async fn set(&self, request: Request<SetRequest>) -> Answered<SetResponse> {
        let caller = Caller::of(&request)?;
        let SetRequest {
            db,
            key,
            value,
            ttl_ms,
            condition,
        } = request.get_ref();
        let ttl = ttl_ms.to_string();
        let mut words = vec![&b"SET"[..], key, value];
        words.extend(options(&ttl, *condition, ["NX", "XX"])?);
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(SetResponse {
            written: count == 1,
            revision,
        }))
    }

    async fn delete(&self, request: Request<Bounded<DeleteRequest>>) -> Answered<DeleteResponse> {
        let caller = Caller::of(&request)?;
        let DeleteRequest { db, keys } = &within_bounds(request.into_inner())?;
        let words = with_names(&[b"DEL"], keys)?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(DeleteResponse {
            deleted: count,
            revision,
        }))
    }

    async fn hash_get(
        &self,
        request: Request<Bounded<HashGetRequest>>,
    ) -> Answered<HashGetResponse> {
        let caller = Caller::of(&request)?;
        let HashGetRequest {
            db,
            key,
            fields: names,
            local,
        } = &within_bounds(request.into_inner())?;
        let client = Client::of(&self.0, caller, *db)?;
        let (hash, revision) = client
            .read(key, *local, |db| {
                Ok(db.hash(key)?.map(|hash| hash.into_owned()))
            })
            .await?;
        let found: Vec<_> = match (&hash, &names[..]) {
            (None, _) => Vec::new(),
            (Some(hash), []) => hash.iter().collect(),
            (Some(hash), names) => names.iter().filter_map(|name| hash.get(name)).collect(),
        };
        let most = belfry_keyspace::Answer::MAX;
        if found
            .iter()
            .map(|field| field.name.len() + field.value.len())
            .sum::<usize>()
            > most
        {
            return Err(Status::resource_exhausted(format!(
                "the response would pass the limit of {most} bytes"
            )));
        }
        let copy = |field: belfry_keyspace::Field| Field {
            name: Bytes::copy_from_slice(field.name),
            value: Bytes::copy_from_slice(field.value),
        };
        Ok(Response::new(HashGetResponse {
            fields: found.into_iter().map(copy).collect(),
            revision,
            history: watch::history(&self.0),
        }))
    }

    async fn hash_set(
        &self,
        request: Request<Bounded<HashSetRequest>>,
    ) -> Answered<HashSetResponse> {
        let caller = Caller::of(&request)?;
        let HashSetRequest {
            db,
            key,
            fields,
            ttl_ms,
            condition,
        } = &within_bounds(request.into_inner())?;
        let (ttl, field_count) = (ttl_ms.to_string(), fields.len().to_string());
        let mut head = vec![&b"HSETEX"[..], key];
        head.extend(options(&ttl, *condition, ["FNX", "FXX"])?);
        head.extend([b"FIELDS", field_count.as_bytes()]);
        let words = with_names(
            &head,
            fields.iter().flat_map(|field| [&field.name, &field.value]),
        )?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(HashSetResponse {
            written: count == 1,
            revision,
        }))
    }

    async fn hash_delete(
        &self,
        request: Request<Bounded<HashDeleteRequest>>,
    ) -> Answered<HashDeleteResponse> {
        let caller = Caller::of(&request)?;
        let HashDeleteRequest { db, key, fields } = &within_bounds(request.into_inner())?;
        let words = with_names(&[b"HDEL", key], fields)?;
        let (count, revision) = Client::of(&self.0, caller, *db)?.write(&words).await?;
        Ok(Response::new(HashDeleteResponse {
            deleted: count,
            revision,
        }))
    }

    async fn pipeline(
        &self,
        request: Request<Bounded<PipelineRequest>>,
    ) -> Answered<PipelineResponse> {
        let caller = Caller::of(&request)?;
        let PipelineRequest { db, operations } = &within_bounds(request.into_inner())?;
        let client = Client::of(&self.0, caller, *db)?;
        key_pipeline::run(&client, operations)
            .await
            .map(Response::new)
    }

    async fn watch(&self, request: Request<WatchRequest>) -> Answered<watch::Responses> {
        let Client { user, db, .. } =
            Client::of(&self.0, Caller::of(&request)?, request.get_ref().db)?;
        watch::open(&self.0, user, db, request.into_inner())
            .await
            .map(Response::new)
    }
}
