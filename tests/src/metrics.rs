//! Reading a scrape of `/metrics`.

/// The text of one scrape.
#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the samples called `name`. Panics if there is none, so that a misspelt name cannot
    /// pass for zero.
    pub fn sum(&self, name: &str) -> f64 {
        self.sum_where(name, &[])
    }

    /// Like [`sum`](Self::sum), for the samples that have all these labels.
    pub fn sum_where(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.try_sum_where(name, labels)
            .unwrap_or_else(|| panic!("no sample of {name} with {labels:?} in:\n{}", self.0))
    }

    pub fn try_sum_where(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, pairs) = series.split_once('{').unwrap_or((series, ""));
            let has = |(key, text): &(&str, &str)| {
                let wanted = format!("{key}=\"{text}\"");
                pairs.split([',', '}']).any(|pair| pair == wanted)
            };
            (found == name && labels.iter().all(has)).then(|| value.parse().expect("a number"))
        };
        self.0.lines().filter_map(value).reduce(|a: f64, b| a + b)
    }
}
