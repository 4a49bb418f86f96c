//! What the command line says to likely slips.

use belfry_tests::{Cluster, belfry};
use tokio::process::Command;

use crate::cli::{command, run};

#[tokio::test]
async fn a_name_that_looks_like_a_pattern_gets_a_hint() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    for (args, hint) in [
        (&["sub", "orders.*", "--count=0"][..], Some("--pattern")),
        (&["sub", "a", "b[12]", "--count=0"], Some("--pattern")),
        (&["watch", "user:*", "--count=0"], Some("--prefix")),
        (&["pub", "orders.?", "m"], Some("one channel")),
        (&["sub", "orders", "--pattern=orders.*", "--count=0"], None),
        (&["pub", "orders", "*"], None),
    ] {
        let finished = run(&mut command(&cluster[0], args), b"").await;
        let given = finished
            .err
            .lines()
            .find(|line| line.contains("not as a pattern"));
        assert_eq!(
            (finished.code, given.is_some()),
            (0, hint.is_some()),
            "{args:?}"
        );
        assert!(
            given.unwrap_or_default().contains(hint.unwrap_or_default()),
            "{given:?}"
        );
    }
}

#[tokio::test]
async fn every_command_refuses_an_ambiguous_duration_or_size() {
    for (args, problem) in [
        (&["serve", "--keepalive=1M"][..], "minutes or months"),
        (&["bench", "--warmup=1M"], "minutes or months"),
        (&["serve", "--max-name=8.000"], "expected a size"),
        (&["pub", "c", "--max-payload=8.000"], "expected a size"),
    ] {
        let finished = run(Command::from(belfry()).args(args), b"").await;
        assert!(
            finished.code != 0 && finished.err.contains(problem),
            "{finished:?}"
        );
    }
}
