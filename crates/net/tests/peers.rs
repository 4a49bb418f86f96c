//! The handshake between nodes. TLS is tested on real processes.

use std::io::{self, ErrorKind};
use std::time::Duration;

use belfry_net::{
    Acceptor, ClusterSecrets, PeerAcceptor, PeerDialer, Preamble, Purpose, Stream, listen,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const SECRET: &str = "a secret of some length";
const OWN_ADDRESS: &str = "node-1.internal:9379";
const KEEPALIVE: Duration = Duration::from_secs(30);
/// The header, the address and the nonce.
const OPENING: usize = 8 + OWN_ADDRESS.len() + 32;

#[derive(Clone, Copy)]
struct Settings<'a> {
    secret: Option<&'a str>,
    previous: Option<&'a str>,
    auth_timeout: Duration,
}

impl Settings<'_> {
    fn secrets(&self) -> ClusterSecrets {
        ClusterSecrets::new(self.secret, self.previous)
    }

    fn dialer(&self) -> PeerDialer {
        PeerDialer {
            advertised: OWN_ADDRESS.into(),
            secrets: self.secrets(),
            tls: None,
            keepalive: KEEPALIVE,
        }
    }

    fn acceptor(&self) -> PeerAcceptor {
        let transport = Acceptor {
            tls: None,
            keepalive: KEEPALIVE,
            handshake_timeout: self.auth_timeout,
        };
        let secrets = self.secrets();
        PeerAcceptor { transport, secrets }
    }
}

fn settings(secret: Option<&str>) -> Settings<'_> {
    Settings {
        secret,
        previous: None,
        auth_timeout: Duration::from_secs(60),
    }
}

fn listener() -> (TcpListener, String) {
    let listener = listen(([127, 0, 0, 1], 0).into()).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn dial(secret: Option<&str>, address: &str, purpose: Purpose) -> io::Result<Stream> {
    settings(secret).dialer().connect(address, purpose).await
}

async fn admit(settings: &Settings<'_>, listener: &TcpListener) -> io::Result<(Purpose, Stream)> {
    let (tcp, _) = listener.accept().await.unwrap();
    settings.acceptor().accept(tcp).await
}

/// What the acceptor makes of a client that sends `bytes` and then waits.
async fn verdict_on(settings: &Settings<'_>, bytes: &[u8]) -> io::Error {
    let (listener, address) = listener();
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(bytes).await.unwrap();
    admit(settings, &listener).await.unwrap_err()
}

async fn pass(from: &mut TcpStream, to: &mut TcpStream, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).await.unwrap();
    to.write_all(&bytes).await.unwrap();
    bytes
}

/// The four messages of one successful handshake.
async fn record() -> [Vec<u8>; 4] {
    let ((tap, tap_address), (node, node_address)) = (listener(), listener());
    let relay = async {
        let (mut dialer, _) = tap.accept().await.unwrap();
        let mut acceptor = TcpStream::connect(node_address).await.unwrap();
        [
            pass(&mut dialer, &mut acceptor, OPENING).await,
            pass(&mut acceptor, &mut dialer, 33).await,
            pass(&mut dialer, &mut acceptor, 32).await,
            pass(&mut acceptor, &mut dialer, 33).await,
        ]
    };
    let settings = settings(Some(SECRET));
    let dialing = dial(Some(SECRET), &tap_address, Purpose::Rpc);
    let (messages, dialed, admitted) = tokio::join!(relay, dialing, admit(&settings, &node));
    dialed.and(admitted).unwrap();
    messages
}

#[tokio::test]
async fn equal_secrets_connect_for_either_purpose() {
    for (secret, purpose) in [(Some(SECRET), Purpose::Bus), (None, Purpose::Rpc)] {
        let ((listener, address), settings) = (listener(), settings(secret));
        let (dialed, admitted) =
            tokio::join!(dial(secret, &address, purpose), admit(&settings, &listener));
        let (told, mut stream) = admitted.unwrap();
        dialed.unwrap().write_u8(7).await.unwrap();
        assert_eq!((told, stream.read_u8().await.unwrap()), (purpose, 7));
        assert!(stream.tcp().nodelay().unwrap());
    }
}

#[tokio::test]
async fn both_sides_are_told_that_secrets_differ() {
    for (dialer, acceptor) in [
        (Some("other"), Some(SECRET)),
        (None, Some(SECRET)),
        (Some(SECRET), None),
    ] {
        let ((listener, address), settings) = (listener(), settings(acceptor));
        let (dialed, admitted) = tokio::join!(
            dial(dialer, &address, Purpose::Bus),
            admit(&settings, &listener)
        );
        assert_eq!(dialed.unwrap_err().kind(), ErrorKind::PermissionDenied);
        assert!(admitted.unwrap_err().to_string().contains(OWN_ADDRESS));
    }
}

#[tokio::test]
async fn nodes_connect_if_they_share_either_secret() {
    let (old, new) = (settings(Some("old")), settings(Some("new")));
    let both = Settings {
        previous: Some("old"),
        ..new
    };
    for (dialer, acceptor, is_admitted) in [
        (both, old, true),
        (old, both, true),
        (both, new, true),
        (new, both, true),
        (old, new, false),
        (both, settings(None), false),
        (settings(None), both, false),
    ] {
        let (listener, address) = listener();
        let mut incoming = acceptor.acceptor().incoming(listener);
        tokio::spawn(async move { incoming.accept().await });
        let dialed = dialer.dialer().connect(&address, Purpose::Bus).await;
        let expected = if is_admitted {
            Ok(())
        } else {
            Err(ErrorKind::PermissionDenied)
        };
        assert_eq!(dialed.map(drop).map_err(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn the_wire_shows_who_dials_but_not_the_secret() {
    let wire = record().await.concat();
    assert!(!String::from_utf8_lossy(&wire).contains(SECRET));
    let named = OPENING - 32;
    assert!((0..named).all(|length| Preamble::parse(&wire[..length]).unwrap().is_none()));
    let preamble = Preamble::parse(&wire[..named]).unwrap().unwrap();
    assert_eq!(
        (preamble.purpose, &*preamble.from),
        (Purpose::Rpc, OWN_ADDRESS)
    );
}

#[tokio::test]
async fn a_recorded_handshake_convinces_neither_side() {
    let [opening, challenge, proof, answer] = record().await;
    let error = verdict_on(&settings(Some(SECRET)), &[opening, proof].concat()).await;
    assert_eq!(error.kind(), ErrorKind::PermissionDenied);

    let (mock, address) = listener();
    let replay = async {
        let (mut tcp, _) = mock.accept().await.unwrap();
        tcp.write_all(&[challenge, answer].concat()).await.unwrap();
        tcp
    };
    let (dialed, _open) = tokio::join!(dial(Some(SECRET), &address, Purpose::Bus), replay);
    assert_eq!(dialed.unwrap_err().kind(), ErrorKind::PermissionDenied);
}

#[tokio::test]
async fn other_protocols_are_refused_by_their_first_bytes() {
    for (bytes, problem) in [
        (&b"GET / HTTP/1.1\r\n"[..], "not a belfry node"),
        (b"\x16\x03\x01\x02\x00\x01\x00\x01", "speaks TLS"),
        (b"BLFY\x02\x01\x00\x00", "peer protocol 2"),
        (b"BLFY\x01\x09\x00\x00", "not a belfry node"),
        (b"BLFY\x01\x01\xff\xff", "not a belfry node"),
        (
            &[&b"BLFY\x01\x01\x00\x01\n"[..], &[0; 32]].concat(),
            "not a belfry node",
        ),
    ] {
        let error = verdict_on(&settings(None), bytes).await.to_string();
        assert!(error.contains(problem), "{bytes:?}: {error}");
    }
}

#[tokio::test]
async fn a_silent_dialer_runs_out_of_time() {
    let mut settings = settings(None);
    settings.auth_timeout = Duration::from_millis(20);
    assert_eq!(
        verdict_on(&settings, b"BL").await.kind(),
        ErrorKind::TimedOut
    );
}

#[tokio::test]
async fn a_silent_dialer_holds_up_nobody() {
    let ((listener, address), mut settings) = (listener(), settings(None));
    settings.auth_timeout = Duration::from_secs(3600);
    let mut incoming = settings.acceptor().incoming(listener);
    let _silent = TcpStream::connect(&address).await.unwrap();
    let admitted = tokio::spawn(async move { incoming.accept().await });
    let dialed = dial(None, &address, Purpose::Bus).await.unwrap();
    assert_eq!(
        admitted.await.unwrap().1,
        dialed.tcp().local_addr().unwrap()
    );
}

#[test]
fn a_plain_stream_is_no_larger_than_its_socket() {
    assert!(size_of::<Stream>() <= size_of::<TcpStream>() + size_of::<usize>());
}
