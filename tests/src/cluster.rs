//! Several nodes that know each other.

use std::env;
use std::fs::File;
use std::ops::{Deref, DerefMut};

use crate::{Metrics, Node, Proxy, Settings, eventually};

#[derive(Debug)]
pub struct ClusterBuilder {
    nodes: Vec<Settings>,
    common: Settings,
    proxied: bool,
    alone: bool,
}

impl ClusterBuilder {
    /// More flags for every node, also those added later.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.common.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.common.env(name, value);
        self
    }

    /// The text of every node's config file.
    pub fn config(mut self, toml: impl Into<String>) -> Self {
        self.common.config = Some(toml.into());
        self
    }

    /// Settings for one node, on top of the common ones.
    pub fn node(mut self, index: usize, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.nodes[index]);
        self
    }

    /// Sends all traffic between nodes through a fault [`Proxy`].
    pub fn proxied(mut self) -> Self {
        self.proxied = true;
        self
    }

    /// Waits until no other cluster runs, and holds new ones back: for tests that fill the machine.
    /// Such a test can have only one cluster at a time.
    pub fn alone(mut self) -> Self {
        self.alone = true;
        self
    }

    /// The cluster with none of its nodes started.
    pub async fn build(self) -> Cluster {
        let turn = tokio::task::spawn_blocking(move || take_turn(self.alone));
        let mut cluster = Cluster {
            _turn: turn.await.expect("a turn"),
            nodes: Vec::new(),
            proxy: self.proxied.then(Proxy::new),
            common: self.common,
        };
        for own in self.nodes {
            let index = cluster.add_stopped();
            let settings = &mut cluster[index].settings;
            settings.args.extend(own.args);
            settings.env.extend(own.env);
            settings.config = own.config.or(settings.config.take());
        }
        if cluster.len() > 1 {
            let peers: Vec<_> = cluster.iter().map(|node| node.advertised).collect();
            for node in &mut cluster.nodes {
                node.settings.peers = peers.clone();
            }
        }
        cluster
    }

    /// Starts every node and waits for `/readyz` on each, and for their links if all are alike.
    pub async fn start(self) -> Cluster {
        let are_alike = self.nodes.iter().all(|own| *own == Settings::default());
        let cluster = self.build().await;
        cluster.start_stopped().await;
        if are_alike {
            cluster.linked().await;
        }
        cluster
    }

    /// Starts every node and waits for `/readyz/quorum` on each.
    pub async fn start_with_quorum(self) -> Cluster {
        let cluster = self.start().await;
        cluster.has_quorum().await;
        cluster
    }
}

/// A slice of [`Node`]s: `cluster[0].resp().await`.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
    proxy: Option<Proxy>,
    common: Settings,
    _turn: File,
}

impl Cluster {
    pub fn of(nodes: usize) -> ClusterBuilder {
        ClusterBuilder {
            nodes: vec![Settings::default(); nodes],
            common: Settings::default(),
            proxied: false,
            alone: false,
        }
    }

    /// Adds a node whose `--peers` are the nodes before it, and returns its index.
    pub fn add_stopped(&mut self) -> usize {
        let mut node = Node::new(Settings {
            peers: self.iter().map(|node| node.advertised).collect(),
            ..self.common.clone()
        });
        if let Some(proxy) = &self.proxy {
            node.advertised = proxy.front(node.ports.listener(), node.peer_address);
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Like [`add_stopped`](Self::add_stopped), then starts the node.
    pub async fn add(&mut self) -> usize {
        let index = self.add_stopped();
        self[index].start().await;
        index
    }

    /// Starts together all the nodes that are not running, and waits for `/readyz` on each.
    pub async fn start_stopped(&self) {
        let stopped: Vec<_> = self.iter().filter(|node| !node.is_running()).collect();
        stopped.iter().for_each(|node| node.spawn());
        for node in stopped {
            node.ready().await;
        }
    }

    pub fn running(&self) -> impl Iterator<Item = &Node> {
        self.iter().filter(|node| node.is_running())
    }

    /// Waits until the running nodes are linked with each other, which `/readyz` gives up on after
    /// three seconds. It cannot ask a node that wants a password.
    pub async fn linked(&self) {
        let peers = self.running().count() as f64 - 1.0;
        for node in self.running() {
            eventually("the nodes to link", async || {
                let response = node.get("/metrics").await;
                let links = Metrics(response.body).try_sum_where("belfry_peer_up", &[]);
                response.status == 401 || links.unwrap_or(0.0) >= peers
            })
            .await;
        }
    }

    /// Waits for `/readyz/quorum` on every running node.
    pub async fn has_quorum(&self) {
        for node in self.running() {
            node.has_quorum().await;
        }
    }

    /// The sum of a metric over the running nodes.
    pub async fn metric(&self, name: &str) -> f64 {
        let mut sum = 0.0;
        for node in self.running() {
            sum += node.metric(name).await;
        }
        sum
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("a cluster built with proxied()")
    }
}

impl Deref for Cluster {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.nodes
    }
}

impl DerefMut for Cluster {
    fn deref_mut(&mut self) -> &mut [Node] {
        &mut self.nodes
    }
}

/// A lock on the folder of the test binaries, which works across threads and processes alike.
fn take_turn(alone: bool) -> File {
    let test = env::current_exe().expect("the test's path");
    let folder = File::open(test.parent().expect("a folder")).expect("opening the test's folder");
    let lock = if alone { File::lock } else { File::lock_shared };
    lock(&folder).expect("locking the test's folder");
    folder
}
