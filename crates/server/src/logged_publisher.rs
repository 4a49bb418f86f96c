use std::sync::{Arc, OnceLock};

use belfry_broker::{Broker, Message, Origin, Pressure};
use belfry_bus::{Bus, LogPosition, LogSource};
use belfry_store::PublishSink;

/// Delivers the publishes that the log carries, unless their copy on the bus does.
pub(crate) struct LoggedPublisher {
    broker: Arc<Broker>,
    /// The bus needs the node's id, so it starts just after Raft.
    pub bus: OnceLock<Bus>,
}

impl LoggedPublisher {
    pub(crate) fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self {
            broker,
            bus: OnceLock::new(),
        })
    }
}

impl PublishSink for LoggedPublisher {
    fn publish(
        &self,
        token: &[u8],
        index: u64,
        ordinal: u32,
        messages: &[Message<'_>],
        counted: &mut dyn FnMut(u64),
    ) -> Pressure {
        let deliver = || self.broker.publish(messages, Origin::default(), counted);
        match LogSource::decode(token).zip(self.bus.get()) {
            Some((source, bus)) => bus
                .apply_logged(source, LogPosition { index, ordinal }, messages, deliver)
                .unwrap_or_default(),
            None => deliver(),
        }
    }
}
