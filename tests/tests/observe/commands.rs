//! The subcommands that stand in for a shell in the image.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belfry_tests::{Cluster, belfry};

#[test]
fn secret_makes_each_file_once_and_keeps_it_private() {
    let folder = tempfile::tempdir().unwrap();
    let secret = |args: &[&str]| {
        let mut command = belfry();
        command.current_dir(&folder).arg("secret").args(args);
        command.output().unwrap()
    };
    assert!(!secret(&["--show", "a"]).status.success());
    assert!(secret(&["a"]).status.success());
    let first = secret(&["--show", "a"]).stdout;
    assert_eq!(first.trim_ascii().len(), 32);

    assert!(secret(&["a", "b"]).stdout.is_empty());
    assert_eq!(secret(&["--show", "a"]).stdout, first);
    assert_ne!(fs::read(folder.path().join("b")).unwrap(), first);
    let mode = fs::metadata(folder.path().join("b")).unwrap().permissions();
    assert_eq!(mode.mode() & 0o777, 0o600);

    let failure = String::from_utf8(secret(&["missing/c"]).stderr).unwrap();
    assert!(failure.contains("cannot create missing/c"), "{failure}");
}

#[tokio::test]
async fn health_succeeds_only_while_the_node_is_ready() {
    let cluster = Cluster::of(1).start().await;
    let mut health = belfry();
    health.args(["health", "--node", &cluster[0].grpc_address.to_string()]);
    assert!(health.output().unwrap().status.success());
    cluster[0].kill();
    assert_eq!(health.output().unwrap().status.code(), Some(1));
}
