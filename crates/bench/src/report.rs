//! The results of a run.

use comfy_table::{CellAlignment, Table, presets};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::shape::Shape;
use crate::target::Protocol;
use crate::usage::Usage;

/// Figures about the servers are absent when no process was named.
#[derive(Debug, Serialize)]
pub struct Report {
    pub workload: String,
    pub protocol: Protocol,
    pub nodes: usize,
    #[serde(flatten)]
    pub shape: Shape,
    pub published: u64,
    pub deliveries: u64,
    pub deliveries_per_second: f64,
    pub deliveries_per_cpu_second: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
    pub latency_us: Option<Latency>,
    pub probe_latency_us: Option<Latency>,
    /// Subscribers who joined and left in mid-run.
    pub churned: u64,
    /// What it took to connect and subscribe all subscribers.
    pub connect_seconds: f64,
    pub connect_cpu_seconds: Option<f64>,
    pub resident_bytes: Option<Memory>,
}

/// The result of pipelines of key commands. A transaction is one operation.
#[derive(Debug, Serialize)]
pub struct KeyReport {
    pub commands: String,
    pub protocol: Protocol,
    pub connections: usize,
    pub pipeline: usize,
    pub operations: u64,
    pub operations_per_second: f64,
    pub operations_per_cpu_second: Option<f64>,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

#[derive(Debug, Serialize)]
pub struct Memory {
    pub before: u64,
    pub after: u64,
}

impl Latency {
    pub fn of(nanoseconds: &Histogram<u64>) -> Self {
        let at = |quantile| nanoseconds.value_at_quantile(quantile) as f64 / 1e3;
        Self {
            p50: at(0.5),
            p99: at(0.99),
            p999: at(0.999),
            max: at(1.0),
        }
    }
}

/// Such as `4.77 M`.
pub fn abbreviate(number: f64) -> String {
    match number {
        1e6.. => format!("{:.2} M", number / 1e6),
        1e3.. => format!("{:.1} k", number / 1e3),
        _ => format!("{number:.0}"),
    }
}

pub type Column<R> = (&'static str, fn(&R) -> Option<String>);

pub const COLUMNS: &[Column<Report>] = &[
    ("Workload", |report| Some(report.workload.clone())),
    ("Clients", |Report { shape, .. }| {
        Some(format!("{} → {}", shape.publishers, shape.subscribers))
    }),
    ("Bytes", |report| Some(report.shape.bytes.to_string())),
    ("Deliveries/s", |report| {
        Some(abbreviate(report.deliveries_per_second))
    }),
    ("Per CPU-second", |report| {
        report.deliveries_per_cpu_second.map(abbreviate)
    }),
    ("p50 / p99 / p99.9 µs", |report| {
        report.latency_us.map(percentiles)
    }),
    ("Quiet channel µs", |report| {
        report.probe_latency_us.map(percentiles)
    }),
    ("Generator CPU", |report| {
        Some(generator_load(&report.usage))
    }),
];

pub const KEY_COLUMNS: &[Column<KeyReport>] = &[
    ("Commands", |report| Some(report.commands.clone())),
    ("Connections", |report| Some(report.connections.to_string())),
    ("Pipeline", |report| Some(report.pipeline.to_string())),
    ("Operations/s", |report| {
        Some(abbreviate(report.operations_per_second))
    }),
    ("Per CPU-second", |report| {
        report.operations_per_cpu_second.map(abbreviate)
    }),
    ("Generator CPU", |report| {
        Some(generator_load(&report.usage))
    }),
];

fn generator_load(usage: &Usage) -> String {
    let share = usage.generator_cpu_seconds / usage.seconds;
    format!("{:.0}%", share * 100.0)
}

pub fn percentiles(Latency { p50, p99, p999, .. }: Latency) -> String {
    format!("{p50:.0} / {p99:.0} / {p999:.0}")
}

/// Leaves out the columns that no report fills.
pub fn table<R>(columns: &[Column<R>], reports: &[R]) -> String {
    let filled = |(_, cell): &&Column<R>| reports.iter().any(|report| cell(report).is_some());
    let columns = || columns.iter().filter(filled);
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(columns().map(|(title, _)| title));
    for report in reports {
        table.add_row(columns().map(|(_, cell)| cell(report).unwrap_or_default()));
    }
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}
