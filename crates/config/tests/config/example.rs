//! The example file and the manual keep up with the settings.

use std::path::Path;

use belfry_config::{Policy, Settings};

use crate::{file, load, path};

fn repository_file(name: &str) -> String {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    std::fs::read_to_string(root.join(name)).unwrap()
}

fn example() -> String {
    repository_file("deploy/belfry.example.toml")
}

#[test]
fn the_example_shows_the_defaults() {
    let (loaded, defaults) = (load(&example()), Settings::default());
    assert_eq!(format!("{loaded:#?}"), format!("{defaults:#?}"));
}

#[test]
fn the_example_and_the_manual_name_every_setting() {
    let (example, manual) = (example(), repository_file("docs/configuration.md"));
    for key in Settings::keys() {
        let forms = [
            format!("\n{key} = "),
            format!("\n# {key} = "),
            format!("[{key}."),
        ];
        assert!(forms.iter().any(|form| example.contains(form)), "{key}");
        assert!(manual.contains(&format!("`{key}`")), "{key}");
    }
}

#[test]
fn the_commented_out_lines_of_the_example_work() {
    let secret = file("from a file\n");
    let example = example().replace("/run/secrets/orders-password", path(&secret));
    let is_setting = |line: &str| line.starts_with('[') || line.split(' ').nth(1) == Some("=");
    let lines = example.lines().map(|line| line.trim_start_matches("# "));
    let lines = lines.filter(|line| is_setting(line) && !line.contains("/run/secrets"));
    let settings = load(&lines.collect::<Vec<_>>().join("\n"));
    assert_eq!(settings.peers.len(), 3);
    let orders = Policy::new(&settings).authenticate(Some(b"orders"), b"from a file");
    assert!(orders.unwrap().may_write(b"order:1"));
}
