//! One run of pipelines: connect, fill the keys, warm up, measure, delete the keys.

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::grpc::GrpcSession;
use super::model::{Command, KeyNames, Model, Pipelines};
use super::resp::RespSession;
use crate::args::RunArgs;
use crate::error::Error;
use crate::names::random_tag;
use crate::report::KeyReport;
use crate::target::Target;
use crate::task::{joined, on_this_thread, within};
use crate::usage::Meter;

pub fn measure(pipelines: Pipelines, target: Target, run: RunArgs) -> Result<KeyReport, Error> {
    on_this_thread(async move {
        let (tag, patience) = (random_tag(), run.patience);
        let mut workers = Vec::new();
        for number in 0..pipelines.connections {
            let start = Worker::start(&target, &pipelines, &tag, number);
            workers.push(within(patience, start).await?);
        }
        (workers, _) = run_phase(workers, run.warmup, patience).await?;
        let meter = Meter::start(&run.pid)?;
        let (workers, sent) = run_phase(workers, run.duration, patience).await?;
        let used = meter.stop()?;
        for worker in workers {
            within(patience, worker.delete_keys()).await?;
        }
        let operations = sent * pipelines.depth as u64;
        Ok(KeyReport {
            commands: pipelines.name,
            protocol: target.protocol,
            connections: pipelines.connections,
            pipeline: pipelines.depth,
            operations,
            operations_per_second: used.per_second(operations),
            operations_per_cpu_second: used.per_cpu_second(operations),
            usage: used,
        })
    })
}

/// Returns the workers, and how many pipelines they sent.
async fn run_phase(
    workers: Vec<Worker>,
    duration: Duration,
    patience: Duration,
) -> Result<(Vec<Worker>, u64), Error> {
    let end = Instant::now() + duration;
    let mut tasks = JoinSet::new();
    for mut worker in workers {
        tasks.spawn_local(async move {
            let first = worker.model.next_pipeline();
            let sent = worker.run_until(first, end, patience).await?;
            Ok::<_, Error>((worker, sent))
        });
    }
    let (mut workers, mut total) = (Vec::new(), 0);
    while let Some(outcome) = tasks.join_next().await {
        let (worker, sent) = joined(outcome)?;
        workers.push(worker);
        total += sent;
    }
    Ok((workers, total))
}

/// One connection, with the model of its keys.
struct Worker {
    model: Model,
    session: Session,
}

enum Session {
    Resp(Box<RespSession>),
    Grpc(Box<GrpcSession>),
}

impl Worker {
    async fn start(
        target: &Target,
        pipelines: &Pipelines,
        tag: &str,
        number: usize,
    ) -> Result<Self, Error> {
        let names = KeyNames::new(&format!("{tag}.{number}"), pipelines);
        let mut model = Model::new(pipelines, number);
        let session = if target.protocol.is_resp() {
            let mut session = RespSession::open(target, pipelines, names).await?;
            session.run(session.encode(&model.fill()), |_| ()).await?;
            Session::Resp(session.into())
        } else {
            let mut session = GrpcSession::open(target, pipelines, names).await?;
            // One call takes no more than `max-command`.
            for commands in model.fill().chunks(pipelines.depth) {
                session.run(commands).await?;
            }
            Session::Grpc(session.into())
        };
        Ok(Self { model, session })
    }

    /// Sends `first` and then further pipelines, one at a time, and returns their number.
    async fn run_until(
        &mut self,
        first: Vec<Command>,
        end: Instant,
        patience: Duration,
    ) -> Result<u64, Error> {
        let mut next = || (Instant::now() < end).then(|| self.model.next_pipeline());
        let mut sent = 0;
        match &mut self.session {
            Session::Resp(session) => {
                // The next pipeline is encoded while the server works, so that it never waits.
                let mut pending = Some(session.encode(&first));
                while let Some(pipeline) = pending {
                    let encode_next = |session: &RespSession| Some(session.encode(&next()?));
                    pending = within(patience, session.run(pipeline, encode_next)).await?;
                    sent += 1;
                }
            }
            Session::Grpc(session) => {
                let mut pending = Some(first);
                while let Some(commands) = pending {
                    within(patience, session.run(&commands)).await?;
                    pending = next();
                    sent += 1;
                }
            }
        }
        Ok(sent)
    }

    async fn delete_keys(self) -> Result<(), Error> {
        match self.session {
            Session::Resp(session) => session.delete_keys().await,
            Session::Grpc(session) => session.delete_keys().await,
        }
    }
}
