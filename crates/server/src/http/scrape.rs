//! One scrape's metrics, put together from figures that have already been read.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

#[derive(Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, f64)>,
}

pub(super) type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub(super) struct Scrape(Vec<Family>);

/// A metric that is waiting for its samples.
#[must_use]
pub(super) struct Samples<'a>(&'a mut Family);

impl Samples<'_> {
    pub(super) fn is(self, value: f64) {
        self.0.samples.push((Vec::new(), value));
    }

    pub(super) fn by(
        self,
        label: &'static str,
        samples: impl IntoIterator<Item = (impl Into<String>, f64)>,
    ) {
        let sample = |(text, value): (_, f64)| (vec![(label, Into::into(text))], value);
        self.labelled(samples.into_iter().map(sample));
    }

    pub(super) fn labelled(self, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.0.samples.extend(samples);
    }
}

impl Scrape {
    /// `_total` is added to the name.
    pub(super) fn counter(&mut self, name: &'static str, help: &'static str) -> Samples<'_> {
        self.add(name, help, MetricType::Counter)
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &'static str) -> Samples<'_> {
        self.add(name, help, MetricType::Gauge)
    }

    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType) -> Samples<'_> {
        Samples(self.0.push_mut(Family {
            name,
            help,
            kind,
            samples: Vec::new(),
        }))
    }

    /// In Prometheus's text format, after what `registry` holds.
    pub(super) fn into_text(self, mut registry: Registry) -> String {
        registry.register_collector(Box::new(self));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for family in &self.0 {
            let mut samples =
                encoder.encode_descriptor(family.name, family.help, None, family.kind)?;
            for (label, value) in &family.samples {
                encode_sample(
                    family.kind,
                    *value,
                    samples.encode_family(&label.as_slice())?,
                )?;
            }
        }
        Ok(())
    }
}

fn encode_sample(kind: MetricType, value: f64, encoder: MetricEncoder) -> fmt::Result {
    match kind {
        MetricType::Counter => ConstCounter::new(value).encode(encoder),
        _ => ConstGauge::new(value).encode(encoder),
    }
}
