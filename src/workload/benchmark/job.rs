//! One run of one job, from a row of TSV or a line of JSON.

use std::time::Duration;

use serde_json::Value;

use crate::{
    sheet::{
        Column, Field,
        Measure::{Number, Size, Text, Time},
        Problem, Row, Unit,
    },
    units::{Bytes, Gpus, Millicores, ParseError, Rounding::Up, parse_count, parse_duration},
    workload::{Use, builder::Entry, details::mean_cpus, json_values::amount},
};

const SECOND: Duration = Duration::from_secs(1);
const MIB: Bytes = Bytes::mib(1);
const MEGABYTE: Bytes = Bytes::new(1_000_000);

/// The last three are those of `--benchmark-extended`. Many headings are one letter apart.
pub(in crate::workload) const COLUMNS: [Column; 10] = [
    Column::new("s", Time, "").without_typos(),
    Column::new("h_m_s", Text, "").without_typos(),
    Column::new("max_rss", Size, "").without_typos(),
    // A heading drops the word `in`.
    Column::new("io_in", Size, "io").without_typos(),
    Column::new("io_out", Size, "").without_typos(),
    Column::new("mean_load", Number, "").without_typos(),
    Column::new("cpu_time", Time, "").without_typos(),
    Column::new("rule_name", Text, "rule").without_typos(),
    Column::new("threads", Number, "").without_typos(),
    Column::new("resources", Text, "").without_typos(),
];

#[derive(Debug)]
pub(in crate::workload) struct Job {
    pub rule: Option<String>,
    duration: Option<Duration>,
    threads: Option<Millicores>,
    resources: Resources,
    cpu_time: Option<Duration>,
    /// Its cpus are those of `mean_load`.
    used: Use,
}

#[derive(Debug)]
struct Resources {
    memory: Option<Bytes>,
    disk: Option<Bytes>,
    gpus: Option<Gpus>,
}

impl Job {
    /// There is none in a row of totals.
    pub(super) fn from_row(row: &Row<'_>, fields: &[Field; 10]) -> Result<Option<Self>, Problem> {
        let &[seconds, _, max_rss, read, written, load, cpu_time, rule, threads, resources] =
            fields;
        if row.is_labelled_total(seconds) {
            return Ok(None);
        }
        let time = |field: Field| row.duration(field.or_unit(Unit::Time(SECOND)));
        let size = |field: Field| row.size(field.or_unit(Unit::Size(MIB)), Up);
        let dictionary = row.value(resources).unwrap_or_default();
        Ok(Some(Self {
            rule: row.text(rule).map(str::to_owned),
            duration: time(seconds)?,
            threads: row.cpus(threads, Up)?,
            resources: Resources::new(|key| number_in(dictionary, key)),
            cpu_time: time(cpu_time)?,
            used: Use {
                cpus: row.cpu_percentage(load)?,
                memory: size(max_rss)?,
                bytes_read: size(read)?,
                bytes_written: size(written)?,
            },
        }))
    }

    pub(in crate::workload) fn from_json(job: &Value) -> Result<Self, String> {
        let time = |key| measured(job, key, |text| parse_duration(text, Some(SECOND)));
        let size = |key| measured(job, key, |text| Bytes::parse(text, Some(MIB), Up));
        let resource = |key: &str| amount(key, &job["resources"][key], parse_count).ok().flatten();
        Ok(Self {
            rule: job["rule_name"]
                .as_str()
                .map(str::trim)
                .filter(|rule| !rule.is_empty())
                .map(str::to_owned),
            duration: time("s")?,
            threads: measured(job, "threads", str::parse)?,
            resources: Resources::new(resource),
            cpu_time: time("cpu_time")?,
            used: Use {
                cpus: measured(job, "mean_load", Millicores::parse_percentage)?,
                memory: size("max_rss")?,
                bytes_read: size("io_in")?,
                bytes_written: size("io_out")?,
            },
        })
    }

    pub(super) fn entry(&self) -> Entry<'static> {
        // Both figures miss what was done after the last sample, so the higher is nearer the truth.
        let of_time = self.cpu_time.and_then(|time| mean_cpus(time, self.duration?));
        let was_sampled = self.duration.is_none_or(|duration| duration >= SECOND);
        let cpus = of_time.max(self.used.cpus).filter(|&it| was_sampled || it > Millicores::ZERO);
        Entry {
            cpus: self.threads.filter(|&threads| threads > Millicores::ZERO),
            memory: self.resources.memory,
            disk: self.resources.disk,
            gpus: self.resources.gpus,
            duration: self.duration,
            used: Use { cpus, ..self.used },
            ..Entry::default()
        }
    }
}

impl Resources {
    /// A resource that is no number, such as `<TBD>`, counts as not given.
    fn new(number: impl Fn(&str) -> Option<u64>) -> Self {
        let size = |in_mib, in_mb| {
            let size = number(in_mib).map(Bytes::mib).or(number(in_mb).map(|mb| MEGABYTE * mb));
            size.filter(|&size| size > Bytes::ZERO)
        };
        Self {
            memory: size("mem_mib", "mem_mb"),
            disk: size("disk_mib", "disk_mb"),
            gpus: ["gpu", "gpus", "nvidia_gpu"].into_iter().find_map(&number).map(Gpus::whole),
        }
    }
}

/// Snakemake writes `NA` for what it could not measure.
fn measured<T>(
    job: &Value,
    key: &str,
    parse: impl FnOnce(&str) -> Result<T, ParseError>,
) -> Result<Option<T>, String> {
    if job[key] == "NA" || job[key] == "-" { Ok(None) } else { amount(key, &job[key], parse) }
}

/// The number under `key` in a dictionary as Python prints it: `{'mem_mb': 2000, 'tmpdir': '/tmp'}`.
fn number_in(dictionary: &str, key: &str) -> Option<u64> {
    dictionary.split(['{', ',', '}']).find_map(|pair| {
        let (name, value) = pair.split_once(':')?;
        let is_wanted = name.trim().trim_matches(['\'', '"']).eq_ignore_ascii_case(key);
        is_wanted.then(|| parse_count(value.trim().trim_matches(['\'', '"'])).ok()).flatten()
    })
}
