//! Reading one value. An error says what is wrong and how to write it; the caller adds the place.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, str::FromStr, time::Duration};

use toml::Value;

use super::CloudKind;
use crate::{
    catalog::Provider,
    growth::BackendKind,
    protocol::Runtime,
    units::{Bytes, Millicores, Rounding, parse_duration},
    workload::TaskRule,
};

pub(super) type Outcome<T> = Result<T, String>;

/// GCP's bound, which is the tightest.
const MAX_TAG_LENGTH: usize = 63;
/// The clouds allow 50; the rest are kept for snugfit's own.
const MAX_TAGS: usize = 45;
/// A larger growth step is most likely a percentage that lacks its sign.
const MAX_DELTA: f64 = 4.0;

pub(super) fn text(value: &Value) -> Outcome<String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Array(_) | Value::Table(_) => Err(format!("give one value, not `{value}`")),
        _ => Ok(value.to_string()),
    }
}

/// The entries of `a,b` or `["a", "b"]`. A table's entries are `key=value`.
pub(super) fn entries(value: &Value) -> Outcome<Vec<String>> {
    match value {
        Value::Array(items) => Ok(items.iter().map(entries).collect::<Outcome<Vec<_>>>()?.concat()),
        Value::Table(table) => table.iter().map(|(key, value)| pair(key, value)).collect(),
        _ => {
            let text = text(value)?;
            let entries = split_list(&text).map(|entry| entry.trim().to_owned());
            Ok(if text.is_empty() || is_none(value) { Vec::new() } else { entries.collect() })
        }
    }
}

/// Splits at commas, but not at those of a glob such as `m{5,6i}.large`.
fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut in_braces = false;
    text.split(move |character| {
        in_braces = (in_braces || character == '{') && character != '}';
        character == ',' && !in_braces
    })
}

/// TOML takes `m4.large = 3` for a table in a table, where a name with a dot was meant.
fn pair(key: &str, value: &Value) -> Outcome<String> {
    match value {
        Value::Table(_) => Err(format!("put quotes round the name that begins with `{key}.`")),
        _ => Ok(format!("{key}={}", text(value)?)),
    }
}

pub(super) fn parsed<T: FromStr<Err: Display>>(value: &Value) -> Outcome<T> {
    text(value)?.parse().map_err(|error: T::Err| error.to_string())
}

pub(super) fn list<T: FromStr<Err: Display>>(value: &Value) -> Outcome<Vec<T>> {
    let parse = |entry: String| match entry.as_str() {
        "" => Err("an entry of the list is empty; remove the stray comma".to_owned()),
        entry => entry.parse().map_err(|error: T::Err| error.to_string()),
    };
    entries(value)?.into_iter().map(parse).collect()
}

/// The value `none` clears what an earlier source set.
pub(super) fn optional<T>(value: &Value, read: fn(&Value) -> Outcome<T>) -> Outcome<Option<T>> {
    if is_none(value) { Ok(None) } else { read(value).map(Some) }
}

pub(super) fn is_none(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("none"))
}

fn choice<T: Copy>(value: &Value, choices: &[(&str, T)], names: &str) -> Outcome<T> {
    let text = text(value)?;
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
    chosen.map(|&(_, chosen)| chosen).ok_or_else(|| format!("`{text}` is not one of {names}"))
}

pub(super) fn switch(value: &Value) -> Outcome<bool> {
    let on = ["true", "on", "yes"].map(|name| (name, true));
    let off = ["false", "off", "no"].map(|name| (name, false));
    choice(value, &[on, off].concat(), "true or false")
}

pub(super) fn cloud(value: &Value) -> Outcome<CloudKind> {
    let clouds = [
        ("local", CloudKind::Local),
        ("aws", CloudKind::Paid(Provider::Aws)),
        ("gcp", CloudKind::Paid(Provider::Gcp)),
        ("gce", CloudKind::Paid(Provider::Gcp)),
        ("azure", CloudKind::Paid(Provider::Azure)),
    ];
    choice(value, &clouds, "local, aws, gcp or azure")
}

pub(super) fn runtime(value: &Value) -> Outcome<Runtime> {
    let all = [Runtime::Podman, Runtime::Docker, Runtime::Apptainer, Runtime::Host];
    choice(
        value,
        &all.map(|runtime| (runtime.name(), runtime)),
        "podman, docker, apptainer or host",
    )
}

pub(super) fn backend(value: &Value) -> Outcome<Option<BackendKind>> {
    let all =
        [("auto", None), ("thin", Some(BackendKind::Thin)), ("btrfs", Some(BackendKind::Btrfs))];
    choice(value, &all, "auto, thin or btrfs")
}

/// An array's items are taken whole, since a path may hold a comma.
pub(super) fn paths(value: &Value) -> Outcome<Vec<PathBuf>> {
    match value {
        Value::Array(items) => items.iter().map(parsed).collect(),
        _ => list(value),
    }
}

/// MiB/s, bare or with its unit.
pub(super) fn throughput(value: &Value) -> Outcome<u64> {
    let text = text(value)?;
    let size = Bytes::parse(text.trim_end_matches("/s"), Some(Bytes::mib(1)), Rounding::Up);
    let size = size.map_err(|_| format!("`{text}` is not a throughput such as 250MiB/s"))?;
    Ok(size.get().div_ceil(Bytes::mib(1).get()))
}

pub(super) fn whole<T: FromStr>(value: &Value) -> Outcome<T> {
    let text = text(value)?;
    text.parse().map_err(|_| format!("`{text}` is not a count; write a whole number such as 3"))
}

pub(super) fn port(value: &Value) -> Outcome<u16> {
    let text = text(value)?;
    text.parse().map_err(|_| format!("`{text}` is not a port; write a number up to 65535"))
}

pub(super) fn positive<T: Default + PartialEq>(amount: T) -> Outcome<T> {
    if amount == T::default() { Err("it must be more than zero".into()) } else { Ok(amount) }
}

pub(super) fn cpus(value: &Value) -> Outcome<Millicores> {
    positive(parsed(value)?)
}

/// A size above zero, where a bare number is GiB.
pub(super) fn gib(value: &Value) -> Outcome<Bytes> {
    let size = Bytes::parse(&text(value)?, Some(Bytes::gib(1)), Rounding::Up);
    positive(size.map_err(|error| error.to_string())?)
}

pub(super) fn duration(value: &Value) -> Outcome<Duration> {
    // Deadlines are sums of these, which must not overflow.
    const LONGEST: Duration = Duration::from_hours(24 * 365);
    let text = text(value)?;
    match parse_duration(&text, None).map_err(|error| error.to_string())? {
        duration if duration > LONGEST => Err(format!("`{text}` is over the limit of a year")),
        duration => Ok(duration),
    }
}

pub(super) fn threshold(value: &Value) -> Outcome<f64> {
    ratio(value, 1.0)
}

pub(super) fn delta(value: &Value) -> Outcome<f64> {
    ratio(value, MAX_DELTA)
}

fn ratio(value: &Value, max: f64) -> Outcome<f64> {
    let text = text(value)?;
    let number = match text.strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.parse(),
    };
    let rule = format!("a ratio above 0 and at most {max}");
    match number {
        Ok(ratio) if ratio > 0.0 && ratio <= max => Ok(ratio),
        Ok(percent) if percent > max && percent <= 100.0 && !text.ends_with('%') => {
            Err(format!("`{text}` is not {rule}; for {text}%, write {}", percent / 100.0))
        }
        _ => Err(format!("`{text}` is not {rule}; 0.8 means 80%")),
    }
}

/// Text that every cloud accepts in a tag.
fn tag_text(text: &str) -> Outcome<String> {
    let portable = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-');
    if text.len() <= MAX_TAG_LENGTH && text.chars().all(portable) {
        return Ok(text.to_owned());
    }
    let cured = text.to_lowercase().replace(|c| !portable(c), "-");
    Err(format!(
        "not every cloud accepts `{text}` in a tag; use up to {MAX_TAG_LENGTH} lower-case letters, \
         digits, `_` and `-`, like `{cured:.MAX_TAG_LENGTH$}`"
    ))
}

pub(super) fn cluster_name(value: &Value) -> Outcome<String> {
    match text(value)?.as_str() {
        "" => Err("it is empty; give a name such as `default`".into()),
        name => tag_text(name),
    }
}

pub(super) fn add_tags(value: &Value, tags: &mut BTreeMap<String, String>) -> Outcome<()> {
    if is_none(value) {
        tags.clear();
    }
    for entry in entries(value)? {
        let (key, tag) = entry
            .split_once('=')
            .ok_or_else(|| format!("`{entry}` is not a tag; write it like team=genomics"))?;
        let key = tag_text(key.trim())?;
        if !key.starts_with(|c: char| c.is_ascii_lowercase()) {
            return Err(format!("the key of the tag `{entry}` must start with a letter"));
        }
        if key.starts_with("snugfit-") {
            return Err(format!(
                "tags that start with `snugfit-` are snugfit's own; rename `{key}`"
            ));
        }
        tags.insert(key, tag_text(tag.trim())?);
    }
    if tags.len() > MAX_TAGS {
        return Err(format!("{} tags are too many; keep to {MAX_TAGS}", tags.len()));
    }
    Ok(())
}

pub(super) fn task_rules(value: &Value) -> Outcome<Vec<TaskRule>> {
    let rules = match value {
        Value::Array(rules) => rules.as_slice(),
        _ if is_none(value) => &[],
        rule => std::slice::from_ref(rule),
    };
    let read = |(rule, number)| task_rule(rule).map_err(|fault| format!("rule {number}: {fault}"));
    rules.iter().zip(1..).map(read).collect()
}

fn task_rule(value: &Value) -> Outcome<TaskRule> {
    let kind = value.get("kind").ok_or("it needs a glob such as kind = \"align*\"")?;
    let mut rule = TaskRule::for_kind(&text(kind)?).map_err(|error| error.to_string())?;
    for (key, value) in value.as_table().into_iter().flatten() {
        let placed = |fault| format!("{key}: {fault}");
        match key.as_str() {
            "kind" => {}
            "cpus" => rule.cpus = Some(cpus(value).map_err(placed)?),
            "memory" => rule.memory = Some(parsed(value).map_err(placed)?),
            "disk" => rule.disk = Some(parsed(value).map_err(placed)?),
            "time_limit" => rule.time_limit = Some(parsed(value).map_err(placed)?),
            _ => {
                return Err(format!(
                    "`{key}` is not one of kind, cpus, memory, disk or time_limit"
                ));
            }
        }
    }
    Ok(rule)
}
