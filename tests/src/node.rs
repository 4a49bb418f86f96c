//! One `belfry serve` process, with the ports, data and log that outlive it.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use belfry_proto::v1::pub_sub_client::PubSubClient;
use nix::sys::signal::{self, Signal};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

use crate::{
    HttpResponse, Metrics, Ports, Resp, belfry, eventually, eventually_some, http_exchange, within,
};

const LOG_LINES_ON_FAILURE: usize = 80;

/// What a node is started with. A flag in `args` replaces the harness's own flag of that name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The text of a file for `--config`.
    pub config: Option<String>,
    /// For `--peers`, which is left out when this is empty.
    pub peers: Vec<SocketAddr>,
}

impl Settings {
    pub fn args(&mut self, args: impl IntoIterator<Item = impl ToString>) -> &mut Self {
        self.args
            .extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn env(&mut self, name: &str, value: impl ToString) -> &mut Self {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }
}

/// Dropping a node kills its process, and prints its log if the test is failing.
#[derive(Debug)]
pub struct Node {
    pub resp_address: SocketAddr,
    pub cluster_address: SocketAddr,
    pub sentinel_address: SocketAddr,
    pub grpc_address: SocketAddr,
    pub http_address: SocketAddr,
    pub peer_address: SocketAddr,
    /// What peers dial: `peer_address`, or the fault proxy in front of it.
    pub advertised: SocketAddr,
    /// Read at each start.
    pub settings: Settings,
    process: Mutex<Option<Child>>,
    folder: TempDir,
    pub(crate) ports: Ports,
}

impl Node {
    /// A node that has not been started.
    pub fn new(settings: Settings) -> Self {
        let ports = Ports::claim();
        Self {
            resp_address: ports.address(0),
            cluster_address: ports.address(4),
            sentinel_address: ports.address(5),
            grpc_address: ports.address(1),
            http_address: ports.address(2),
            peer_address: ports.address(3),
            advertised: ports.address(3),
            settings,
            process: Mutex::new(None),
            folder: TempDir::with_prefix("belfry-test-").expect("a temporary folder"),
            ports,
        }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// The `belfry serve` command that [`spawn`](Self::spawn) runs.
    pub fn command(&self) -> Command {
        let settings = &self.settings;
        let mut flags = vec![
            ("--resp", self.resp_address.to_string()),
            ("--resp-cluster", self.cluster_address.to_string()),
            ("--resp-sentinel", self.sentinel_address.to_string()),
            ("--grpc", self.grpc_address.to_string()),
            ("--http", self.http_address.to_string()),
            ("--peer", self.peer_address.to_string()),
            ("--advertise", self.advertised.to_string()),
            ("--data-dir", self.data_dir().display().to_string()),
            // However full the disk of the machine that runs the tests is.
            ("--min-free-disk", "0%".to_owned()),
        ];
        if !settings.peers.is_empty() {
            let peers: Vec<_> = settings.peers.iter().map(ToString::to_string).collect();
            flags.push(("--peers", peers.join(",")));
        }
        if let Some(config) = &settings.config {
            let path = self.folder.path().join("belfry.toml");
            fs::write(&path, config).expect("writing the config file");
            flags.push(("--config", path.display().to_string()));
        }
        let mut command = belfry();
        command.arg("serve").envs(settings.env.iter().cloned());
        for (flag, value) in flags {
            if !settings.args.iter().any(|arg| arg == flag) {
                command.arg(flag).arg(value);
            }
        }
        command.args(&settings.args);
        command
    }

    /// Starts the process, without waiting for it.
    pub fn spawn(&self) {
        self.spawn_as(self.command());
    }

    /// Starts `command`, such as a wrapper that execs [`command`](Self::command), as this node.
    pub fn spawn_as(&self, mut command: Command) {
        assert!(!self.is_running(), "the node is already running");
        let log = || {
            let mut options = File::options();
            let file = options.create(true).append(true).open(self.log_path());
            file.expect("opening the log")
        };
        command.stdin(Stdio::null()).stdout(log()).stderr(log());
        *self.process.lock() = Some(command.spawn().expect("starting belfry"));
    }

    /// Starts the process and waits for `/readyz`.
    pub async fn start(&self) {
        self.spawn();
        self.ready().await;
    }

    /// Stops the process with SIGTERM and starts it again.
    pub async fn restart(&self) {
        let status = self.terminate().await;
        assert!(status.success(), "the node stopped with {status}");
        self.start().await;
    }

    /// SIGKILL. Returns once the process is gone.
    pub fn kill(&self) {
        if let Some(mut child) = self.process.lock().take() {
            child.kill().and_then(|()| child.wait()).expect("killing");
        }
    }

    /// SIGTERM. Returns once the process is gone.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually_some("the node to exit", async || self.exit_status()).await
    }

    /// SIGSTOP. Returns once every thread has stopped, which takes a while on a busy machine.
    pub fn freeze(&self) {
        let process = Id::Pid(Pid::from_raw(self.pid() as i32));
        self.signal(Signal::SIGSTOP);
        let until = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
        waitid(process, until).expect("waiting for the node to stop");
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn signal(&self, signal: Signal) {
        signal::kill(Pid::from_raw(self.pid() as i32), signal).expect("signalling the node");
    }

    /// Kills the process and deletes its data directory.
    pub fn wipe(&self) {
        self.kill();
        fs::remove_dir_all(self.data_dir()).expect("deleting the data directory");
    }

    pub fn is_running(&self) -> bool {
        let started = self.process.lock().is_some();
        started && self.exit_status().is_none()
    }

    pub fn pid(&self) -> u32 {
        assert!(self.is_running(), "the node is not running");
        self.process.lock().as_ref().expect("a process").id()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        let mut process = self.process.lock();
        let child = process.as_mut().expect("the node was not started");
        child.try_wait().expect("polling the process")
    }

    /// Resident memory in bytes.
    pub fn rss(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// The most resident memory that the process has had, in bytes.
    pub fn peak_rss(&self) -> u64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("procfs");
        let mut words = status.split_whitespace().skip_while(|word| *word != field);
        let kibibytes = words.nth(1).and_then(|word| word.parse::<u64>().ok());
        kibibytes.expect("a size") * 1024
    }

    fn log_path(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    /// All that the node has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// The lines of the log that contain all of `parts`.
    pub fn log_lines(&self, parts: &[&str]) -> Vec<String> {
        let matches = |line: &&str| parts.iter().all(|part| line.contains(part));
        self.log().lines().filter(matches).map(Into::into).collect()
    }

    /// Waits for a line that contains all of `parts`, and returns the last such line.
    pub async fn logged(&self, parts: &[&str]) -> String {
        let what = format!("a log line with {parts:?}");
        eventually_some(&what, async || self.log_lines(parts).pop()).await
    }

    /// Waits until the client ports accept connections. Unlike `ready`, it works with TLS on.
    pub async fn listening(&self) {
        for address in [self.resp_address, self.grpc_address, self.http_address] {
            eventually("the node to listen", async || {
                assert!(self.is_running(), "the node exited");
                TcpStream::connect(address).await.is_ok()
            })
            .await;
        }
    }

    pub async fn ready(&self) {
        self.probe_passes("/readyz").await;
    }

    pub async fn has_quorum(&self) {
        self.probe_passes("/readyz/quorum").await;
    }

    async fn probe_passes(&self, path: &str) {
        eventually(&format!("{path} on {}", self.http_address), async || {
            assert!(self.is_running(), "the node exited");
            let response = self.try_get(path).await;
            response.is_ok_and(|response| response.status == 200)
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> HttpResponse {
        let response = within(path, self.try_get(path)).await;
        response.expect("an HTTP response")
    }

    pub async fn try_get(&self, path: &str) -> io::Result<HttpResponse> {
        let stream = TcpStream::connect(self.http_address).await?;
        let host = self.http_address.to_string();
        http_exchange(stream, &format!("GET {path}"), &[("Host", &host)]).await
    }

    pub async fn metrics(&self) -> Metrics {
        let response = self.get("/metrics").await;
        assert_eq!(response.status, 200, "{}", response.body);
        Metrics(response.body)
    }

    /// The sum of a metric over its labels.
    pub async fn metric(&self, name: &str) -> f64 {
        self.metrics().await.sum(name)
    }

    /// A new RESP2 connection.
    pub async fn resp(&self) -> Resp {
        let connection = Resp::try_connect(self.resp_address).await;
        connection.expect("connecting to the RESP port")
    }

    /// Sends a command, and waits until it is one more that is blocked on this node.
    pub async fn block(&self, line: &str) -> Resp {
        let before = self.metric("belfry_blocked_readers").await;
        let mut client = self.resp().await;
        client.send(&Vec::from_iter(line.split(' '))).await;
        self.has_blocked(before as usize + 1).await;
        client
    }

    pub async fn has_blocked(&self, count: usize) {
        let has = async || self.metric("belfry_blocked_readers").await == count as f64;
        eventually("the clients to block", has).await;
    }

    pub fn grpc_url(&self) -> String {
        format!("http://{}", self.grpc_address)
    }

    /// A new gRPC connection, for any generated client.
    pub async fn grpc(&self) -> Channel {
        let endpoint = Endpoint::from_shared(self.grpc_url()).expect("a URL");
        let channel = within("a gRPC connection", endpoint.connect()).await;
        channel.expect("connecting to the gRPC port")
    }

    pub async fn pubsub(&self) -> PubSubClient<Channel> {
        PubSubClient::new(self.grpc().await)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("---- log of {} ----\n{}", self.advertised, last.join("\n"));
        } else {
            let panics = self.log_lines(&["panicked at"]);
            assert!(panics.is_empty(), "a node panicked:\n{}", self.log());
        }
    }
}
