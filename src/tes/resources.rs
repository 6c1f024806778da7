//! What a task's `resources` ask for, in snugfit's units.

use std::{collections::BTreeMap, fmt};

use serde_json::Number;

use super::{
    document::Document,
    parameters::{ARCH_KEYS, GPU_COUNT_KEYS, GPU_MODEL_KEYS, TIME_LIMIT_KEY, is_one_of},
};
use crate::{
    task::TimeLimit,
    units::{Arch, Bytes, Gpus, Millicores, ParseError, Rounding},
};

/// What a task asks for. Defaults fill in the rest.
#[derive(Debug, Default)]
pub(crate) struct Asked {
    pub cpus: Option<Millicores>,
    pub memory: Option<Bytes>,
    pub disk: Option<Bytes>,
    pub gpus: Option<Gpus>,
    pub gpu_model: Option<String>,
    pub arch: Option<Arch>,
    pub spot: Option<bool>,
    pub time_limit: Option<TimeLimit>,
}

impl Asked {
    /// Each amount is given as text, which is empty if the amount was left out.
    pub(super) fn parse(
        [cpu_cores, ram_gb, disk_gb]: [String; 3],
        preemptible: Option<bool>,
        parameters: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        let parameter = |keys: &[&str]| {
            let found = parameters.iter().find(|(key, _)| is_one_of(key, keys));
            found.map_or(("", ""), |(key, text)| (key.as_str(), text.as_str()))
        };
        // Clients disagree on what GB means, and GiB never gives too little.
        let gib = |text: &str| Bytes::parse(text, Some(Bytes::gib(1)), Rounding::Up);
        let cpus = amount(("cpu_cores", &cpu_cores), str::parse::<Millicores>)?;
        let (_, gpu_model) = parameter(&GPU_MODEL_KEYS);
        Ok(Self {
            time_limit: amount(parameter(&[TIME_LIMIT_KEY]), str::parse)?,
            // Protobuf clients send zero for an amount that was left out.
            cpus: cpus.filter(|&cpus| cpus > Millicores::ZERO),
            memory: amount(("ram_gb", &ram_gb), gib)?.filter(|&size| size > Bytes::ZERO),
            disk: amount(("disk_gb", &disk_gb), gib)?.filter(|&size| size > Bytes::ZERO),
            gpus: amount(parameter(&GPU_COUNT_KEYS), gpus)?,
            gpu_model: (!gpu_model.is_empty()).then(|| gpu_model.to_owned()),
            arch: amount(parameter(&ARCH_KEYS), str::parse)?,
            spot: preemptible,
        })
    }
}

impl Document {
    pub(crate) fn asked(&self) -> Result<Asked, String> {
        let Some(resources) = &self.resources else { return Ok(Asked::default()) };
        let amounts = [
            resources.cpu_cores.map(Number::from),
            resources.ram_gb.and_then(Number::from_f64),
            resources.disk_gb.and_then(Number::from_f64),
        ];
        Asked::parse(
            amounts.map(|number| number.map(|number| number.to_string()).unwrap_or_default()),
            resources.preemptible,
            resources.backend_parameters.as_ref().unwrap_or(&BTreeMap::new()),
        )
    }
}

fn amount<T, E: fmt::Display>(
    (key, text): (&str, &str),
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, String> {
    let amount = (!text.is_empty()).then(|| parse(text)).transpose();
    amount.map_err(|error| format!("in `{key}`, {error}"))
}

/// WDL's `gpu` is true or false.
fn gpus(text: &str) -> Result<Gpus, ParseError> {
    let is_wanted = text.to_ascii_lowercase().parse::<bool>();
    is_wanted.map_or_else(|_| text.parse(), |is_wanted| Ok(Gpus::whole(is_wanted.into())))
}
