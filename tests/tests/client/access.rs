use belfry_client::{Client, Error, Notice, Tls};
use belfry_tests::{Authority, Cluster, Identity, eventually};

use crate::cli::{Running, command, run};
use crate::{builder, delivery, text};

const USERS: &str = "
[users.app]
password = 'pä:ss'
publish = ['app.*']
subscribe = ['app.*']
";

async fn with_mutual_tls(server: &Identity) -> Cluster {
    let cluster = Cluster::of(1).args(server.server_flags());
    let cluster = cluster
        .args([server.flag("tls-client-ca", "ca")])
        .build()
        .await;
    cluster[0].spawn();
    cluster[0].listening().await;
    cluster
}

#[tokio::test]
async fn a_user_needs_the_password_and_is_refused_only_what_is_forbidden() {
    let mut cluster = Cluster::of(1).config(USERS).start().await;
    let app = builder(&*cluster).user("app");
    for credentials in [builder(&*cluster), app.clone().password("wrong")] {
        let refusal = credentials.connect().await;
        assert!(
            matches!(refusal, Err(Error::Unauthenticated(_))),
            "{refusal:?}"
        );
    }

    let client = app.password("pä:ss").connect().await.unwrap();
    let mut subscription = client.subscribe("app.1").await.unwrap();
    let answers = tokio::join!(
        client.publish("other", "no"),
        client.publish("app.1", "yes"),
        client.subscribe("other"),
    );
    use Error::PermissionDenied as Denied;
    assert!(
        matches!(answers, (Err(Denied(_)), Ok(1), Err(Denied(_)))),
        "{answers:?}"
    );
    assert_eq!(text(&mut subscription).await, "yes");

    cluster[0].settings.config = Some(USERS.replace("app.*", "none"));
    cluster[0].restart().await;
    let last = delivery(&mut subscription).await;
    assert!(matches!(last, Err(Notice::Ended(Denied(_)))), "{last:?}");
    assert_eq!(subscription.next().await, None);
}

#[tokio::test]
async fn tls_checks_both_ends() {
    let authority = Authority::generate();
    let (server, own) = (authority.issue_for("belfry.test"), authority.issue());
    let cluster = with_mutual_tls(&server).await;

    // As saved on Windows.
    let pem = |part| format!("\u{feff}{}", own.pem(part).replace('\n', "\r\n"));
    let with_identity = |tls: Tls| tls.identity(pem("cert"), pem("key"));
    let named = |ca| Tls::with_ca(ca).unwrap().server_name("belfry.test");
    let connect = |tls| builder(&*cluster).tls(tls).connect();
    let client: Client = connect(with_identity(named(pem("ca")))).await.unwrap();
    assert_eq!(client.publish("c", vec![0; 1 << 20]).await, Ok(0));

    let no_identity = named(pem("ca"));
    let wrong_name = with_identity(Tls::with_ca(pem("ca")).unwrap());
    let wrong_authority = with_identity(named(Authority::generate().pem()));
    for tls in [no_identity, wrong_name, wrong_authority] {
        let refusal = connect(tls).await;
        assert!(matches!(refusal, Err(Error::Unavailable(_))), "{refusal:?}");
    }
    assert!(matches!(Tls::with_ca("not PEM"), Err(Error::Settings(_))));

    let publish = || {
        let mut publish = command(&cluster[0], &["pub", "c", "m", "--tls-name=belfry.test"]);
        publish.args([own.flag("tls-cert", "cert"), own.flag("tls-key", "key")]);
        publish
    };
    assert_eq!(
        run(publish().arg(own.flag("tls-ca", "ca")), b"").await.out,
        b"0\n"
    );
    // The system's roots, as OpenSSL's variable names them.
    let trusted = run(publish().env("SSL_CERT_FILE", own.path("ca")), b"").await;
    assert_eq!(trusted.out, b"0\n");
    assert_eq!(run(&mut publish(), b"").await.code, 1);
}

#[tokio::test]
async fn the_command_line_takes_a_password_from_a_file_or_a_variable() {
    let cluster = Cluster::of(1).config(USERS).start().await;
    let publish = || command(&cluster[0], &["pub", "app.1", "m", "--user", "app"]);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}pä:ss\r\n").unwrap();

    // An empty variable counts as unset, so it is in no conflict with the file.
    let mut with_file = publish();
    with_file.env("BELFRY_CLIENT_PASSWORD", "");
    let by_file = run(with_file.arg("--password-file").arg(file.path()), b"").await;
    let by_variable = run(publish().env("BELFRY_CLIENT_PASSWORD", "pä:ss"), b"").await;
    let mut over_variable = publish();
    over_variable.env("BELFRY_CLIENT_PASSWORD_FILE", "missing");
    let by_flag = run(over_variable.args(["--password", "pä:ss"]), b"").await;
    assert_eq!([by_file.out, by_variable.out, by_flag.out], [b"0\n"; 3]);

    let refused = run(&mut publish(), b"").await;
    assert_eq!(refused.code, 1);
    assert!(refused.err.contains("--password-file"), "{}", refused.err);
}

#[tokio::test]
async fn a_self_signed_certificate_serves_as_its_own_authority() {
    let server = Identity::self_signed(&[]);
    let cluster = Cluster::of(1).args(server.server_flags()).build().await;
    cluster[0].spawn();
    cluster[0].listening().await;
    for (trusted, name, code) in [
        (&server, "--tls-name=localhost", 0),
        (&server, "--tls-name=other.test", 1),
        (&Identity::self_signed(&[]), "--tls-name=localhost", 1),
    ] {
        let mut publish = command(
            &cluster[0],
            &["pub", "c", "m", name, &trusted.flag("tls-ca", "ca")],
        );
        let finished = run(&mut publish, b"").await;
        assert_eq!(finished.code, code, "{finished:?}");
    }
}

#[tokio::test]
async fn the_client_and_the_command_line_take_up_renewed_certificates() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let (server, own) = (old.issue(), old.issue());
    let cluster = with_mutual_tls(&server).await;
    let tls = Tls::with_ca_file(own.path("ca"))
        .unwrap()
        .identity_files(own.path("cert"), own.path("key"));
    let client = builder(&*cluster).tls(tls).connect().await.unwrap();
    let [ca, cert, key] = ["ca", "cert", "key"].map(|part| own.flag(&format!("tls-{part}"), part));
    let subscriber = Running::live(
        &cluster[0],
        &["sub", "c", "--raw", "--count=1", &ca, &cert, &key],
    )
    .await;

    cluster[0].kill();
    for (identity, renewed) in [(&server, new.issue()), (&own, new.issue())] {
        for part in ["ca", "cert", "key"] {
            identity.replace(part, &renewed);
        }
    }
    cluster[0].spawn();
    eventually("both to be back", async || {
        client.publish("c", "m").await == Ok(1)
    })
    .await;
    assert_eq!(subscriber.finish().await.out, b"m\n");
}

#[tokio::test]
async fn a_client_whose_user_loses_a_right_keeps_what_is_still_allowed() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, USERS).unwrap();
    let cluster = Cluster::of(1)
        .args(["--config", config.path().to_str().unwrap()])
        .start()
        .await;
    let client = builder(&*cluster)
        .user("app")
        .password("pä:ss")
        .connect()
        .await
        .unwrap();
    let mut kept = client.subscribe("app.kept").await.unwrap();
    let mut lost = client.subscribe("app.lost").await.unwrap();

    std::fs::write(&config, USERS.replace("app.*", "app.kept")).unwrap();
    while !matches!(
        delivery(&mut lost).await,
        Err(Notice::Ended(Error::PermissionDenied(_)))
    ) {}
    eventually("the other to be back", async || {
        client.publish("app.kept", "m").await == Ok(1)
    })
    .await;
    while delivery(&mut kept).await.is_err() {}
}
