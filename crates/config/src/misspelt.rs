//! Variables that were probably meant as settings. Unknown ones cannot simply be refused, since
//! Kubernetes injects `BELFRY_PORT` and the like.

use std::fmt;

use crate::Settings;
use crate::args::{CONFIG, variable};

#[derive(Debug, PartialEq, Eq)]
pub struct Misspelt {
    given: String,
    meant: String,
}

impl fmt::Display for Misspelt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (given, meant) = (self.given.escape_debug(), &self.meant);
        write!(f, "the variable {given} is ignored: did you mean {meant}?")
    }
}

/// Those of `names` that are nearly a setting's variable.
pub fn misspelt_variables(names: impl IntoIterator<Item = String>) -> Vec<Misspelt> {
    let keys = Settings::keys().chain([CONFIG.to_owned()]);
    let known: Vec<_> = keys.map(|key| variable(&key)).collect();
    let unknown = names.into_iter().filter(|name| !known.contains(name));
    let misspelt = unknown.filter_map(|given| {
        let meant = nearest(&given, &known)?.clone();
        Some(Misspelt { given, meant })
    });
    misspelt.collect()
}

fn nearest<'a>(given: &str, known: &'a [String]) -> Option<&'a String> {
    let given = given.to_ascii_uppercase().replace('-', "_");
    let bare = ["_FILE", "_PATH"]
        .iter()
        .find_map(|ending| given.strip_suffix(ending));
    let distances = known.iter().filter_map(|name| {
        let tolerated = if name.len() > "BELFRY_USERS".len() {
            2
        } else {
            1
        };
        match strsim::damerau_levenshtein(&given, name) {
            distance if distance <= tolerated => Some((distance, name)),
            _ => (bare == Some(name)).then_some((usize::MAX, name)),
        }
    });
    distances.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meant(given: &str) -> Option<String> {
        misspelt_variables([given.to_owned()])
            .pop()
            .map(|found| found.meant)
    }

    #[test]
    fn a_near_miss_names_the_setting() {
        for (given, setting) in [
            ("BELFRY_PASWORD", "password"),
            ("BELFRY_PASSWD", "password"),
            ("belfry_password", "password"),
            ("BELFY_PASSWORD", "password"),
            ("BELFRY_DATADIR", "data-dir"),
            ("BELFRY_MAX-PAYLOAD", "max-payload"),
            ("BELFRY_GPRC", "grpc"),
            ("BELFRY_TLS_CERT_FILE", "tls-cert"),
            ("BELFRY_CONFIG_PATH", "config"),
        ] {
            assert_eq!(meant(given), Some(variable(setting)), "{given}");
        }
    }

    #[test]
    fn other_variables_are_left_alone() {
        for name in [
            "PATH",
            "BELFRY",
            "BELFRY_PEER",
            "BELFRY_PASSWORD_FILE",
            "BELFRY_CLIENT_PASSWORD",
            "BELFRY_PORT",
            "BELFRY_HTTP_PORT",
            "BELFRY_PEERS_PORT",
            "BELFRY_SERVICE_HOST",
        ] {
            assert_eq!(meant(name), None, "{name}");
        }
    }
}
