//! What this node opens to its peers: the bus, and connections for questions.

mod inbox;
pub(crate) mod queries;

use std::io;
use std::sync::Arc;

use belfry_broker::Broker;
use belfry_bus::{Bus, Config, Connector};
use belfry_config::Settings;
use belfry_net::{PeerDialer, Purpose, Stream};
use belfry_store::Store;

use crate::resumption::Resumption;

struct BusDialer(PeerDialer);

impl Connector for BusDialer {
    type Stream = Stream;

    async fn connect(&self, address: &str) -> io::Result<Stream> {
        self.0.connect(address, Purpose::Bus).await
    }
}

pub(crate) fn start_bus(
    settings: &Settings,
    node_id: u64,
    dialer: PeerDialer,
    broker: Arc<Broker>,
    store: Arc<Store>,
    resumption: Arc<Resumption>,
) -> Bus {
    let config = Config {
        ring_bytes: settings.replay_bytes,
        ring_age: settings.replay_age,
        max_message_bytes: settings.max_payload,
        interest_bytes: settings.max_interest,
        debt_file: Some(settings.data_dir.join("bus-debt")),
        ..Config::new(node_id)
    };
    let inbox = inbox::Inbox::new(Arc::clone(&broker), store, resumption);
    let bus = Bus::start(config, BusDialer(dialer), inbox);
    broker.observe(bus.registry_observer());
    bus
}
